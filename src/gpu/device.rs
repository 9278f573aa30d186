//! The process's one device: calling it safely, submitting work and waiting for it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use wgpu::{ErrorFilter, Features, PollError, PollType, SubmissionIndex};

use super::memory::Pool;
use super::transfer::StagingRings;
use super::{Error, Result, adapters, lock, pipeline, process};

/// Asked, with no lock held, between the slices of a wait. `true` abandons the wait.
pub type Interrupted<'a> = &'a dyn Fn() -> bool;

const WAIT_SLICE: Duration = Duration::from_millis(50);

/// How far callers may run ahead of the device. Each queued submission holds driver memory.
const QUEUE_DEPTH: usize = 256;

/// lavapipe blocks a submission until the one before it has run. Waiting for that beforehand costs
/// nothing more, and can be interrupted.
const SOFTWARE_QUEUE_DEPTH: usize = 1;

/// Shaders are quicker with these, and give the same exact results without.
const OPTIONAL_FEATURES: Features = Features::SHADER_INT64.union(Features::SHADER_F64);

/// Never dropped: a forked child must not, and at exit there is no need.
static DEVICE: OnceLock<Device> = OnceLock::new();

pub struct Device {
    pub(super) raw: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(super) pool: Mutex<Pool>,
    pub(super) staging: StagingRings,
    /// The uniform buffer of every dispatch, locked from its write until the submission.
    pub(super) parameters: Mutex<wgpu::Buffer>,
    pub limits: wgpu::Limits,
    /// The latest submissions, at most `queue_depth` of them.
    recent: Mutex<VecDeque<SubmissionIndex>>,
    queue_depth: usize,
    loss: Arc<OnceLock<String>>,
    /// Held, shared, by each call into the driver; taken whole to keep other threads out.
    gate: RwLock<()>,
    /// OpenGL has one context, and wgpu panics in a thread that waits long for it.
    one_thread_at_a_time: bool,
}

impl Device {
    /// The device, opened on the adapter at `index` unless it is open already.
    pub fn open(index: usize) -> Result<&'static Self> {
        let adapter = adapters()?.get(index);
        let adapter = adapter.ok_or_else(|| Error::driver("there is no such adapter"))?;
        if let Some(device) = DEVICE.get() {
            return Ok(device);
        }
        let device = process::catch_panic(|| Self::request(adapter))?;
        Ok(DEVICE.get_or_init(|| device))
    }

    fn request(adapter: &wgpu::Adapter) -> Result<Self> {
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let request = adapter.request_device(&wgpu::DeviceDescriptor {
            required_features: adapter.features() & OPTIONAL_FEATURES,
            required_limits: limits.clone(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        });
        let (raw, queue) = pollster::block_on(request).map_err(Error::driver)?;
        let loss = Arc::new(OnceLock::new());
        let report = Arc::clone(&loss);
        raw.set_device_lost_callback(move |reason, message| {
            report.get_or_init(|| format!("{reason:?} {message}").trim_end().to_owned());
        });
        let (staging, parameters) = capture_errors(&raw, || {
            Ok((StagingRings::new(&raw), pipeline::parameter_buffer(&raw)))
        })?;
        Ok(Self {
            raw,
            queue,
            pool: Mutex::default(),
            staging,
            parameters: Mutex::new(parameters),
            limits,
            recent: Mutex::default(),
            queue_depth: match info.device_type {
                wgpu::DeviceType::Cpu => SOFTWARE_QUEUE_DEPTH,
                _ => QUEUE_DEPTH,
            },
            loss,
            gate: RwLock::default(),
            one_thread_at_a_time: info.backend == wgpu::Backend::Gl,
        })
    }

    pub fn features(&self) -> Features {
        self.raw.features() & OPTIONAL_FEATURES
    }

    /// Runs `call`, which may use wgpu, and turns every way that can fail into an `Error`.
    /// Calls must not nest.
    pub(super) fn guarded<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        process::claim()?;
        self.check_alive()?;
        let _whole = self.one_thread_at_a_time.then(|| self.gate.write());
        let _shared = (!self.one_thread_at_a_time).then(|| self.gate.read());
        let result = process::catch_panic(|| capture_errors(&self.raw, call));
        // A loss explains any other error, and voids a result.
        self.check_alive().and(result)
    }

    fn check_alive(&self) -> Result<()> {
        let cause = self.loss.get();
        cause.map_or(Ok(()), |cause| Err(Error::Lost(cause.clone())))
    }

    /// Queues the commands that `record` makes. Call it inside `paced`.
    pub(super) fn submit(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<SubmissionIndex> {
        let mut encoder = self.raw.create_command_encoder(&Default::default());
        record(&mut encoder);
        let submission = self.queue.submit([encoder.finish()]);
        let submission = submission.ok_or_else(|| Error::driver("it refused a submission"))?;
        let mut recent = lock(&self.recent);
        if recent.len() == self.queue_depth {
            recent.pop_front();
        }
        recent.push_back(submission.clone());
        Ok(submission)
    }

    /// `guarded`, for a call that submits work. It first waits if the queue is full.
    pub(super) fn paced<T>(
        &self,
        interrupted: Interrupted,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        process::claim()?;
        let overdue = lock(&self.recent)
            .iter()
            .nth_back(self.queue_depth - 1)
            .cloned();
        if overdue.is_some() {
            self.wait(overdue.as_ref(), interrupted)?;
        }
        self.guarded(call)
    }

    /// Waits for all the work submitted so far.
    pub fn synchronize(&self, interrupted: Interrupted) -> Result<()> {
        let latest = self.paced(interrupted, || self.submit(|_| ()))?;
        self.wait(Some(&latest), interrupted)
    }

    /// Waits for `submission`, if any, and runs the callbacks that are due.
    pub(super) fn wait(
        &self,
        submission: Option<&SubmissionIndex>,
        interrupted: Interrupted,
    ) -> Result<()> {
        let poll = submission.map_or(PollType::Poll, |it| PollType::Wait {
            submission_index: Some(it.clone()),
            timeout: Some(WAIT_SLICE),
        });
        loop {
            match self.guarded(|| Ok(self.raw.poll(poll.clone())))? {
                Ok(_) => return Ok(()),
                Err(PollError::Timeout) if interrupted() => return Err(Error::Interrupted),
                Err(PollError::Timeout) => {}
                Err(other) => return Err(Error::driver(other)),
            }
        }
    }

    /// Loses the device, as a driver reset would, and so returns `Error::Lost`.
    pub fn destroy(&self) -> Result<()> {
        self.guarded(|| {
            self.raw.destroy();
            let finished = self.raw.poll(PollType::wait_indefinitely());
            finished.map(drop).map_err(Error::driver)
        })
    }

    /// For the end of the process: shuts every thread out for good and lets queued work finish.
    /// A software driver crashes if its libraries are torn down while it runs.
    pub fn shut_down() {
        if process::claim().is_err() {
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            process::skip_exit_handlers();
            return;
        }
        let Some(device) = DEVICE.get() else { return };
        std::mem::forget(device.gate.write().unwrap_or_else(PoisonError::into_inner));
        if device.check_alive().is_ok() {
            // Nobody is left to hear of a failure.
            let _ = process::catch_panic(|| Ok(device.raw.poll(PollType::wait_indefinitely())));
        }
    }
}

/// Collects the errors that wgpu raises on this thread during `call`; uncaptured, they panic.
fn capture_errors<T>(device: &wgpu::Device, call: impl FnOnce() -> Result<T>) -> Result<T> {
    let internal = device.push_error_scope(ErrorFilter::Internal);
    let validation = device.push_error_scope(ErrorFilter::Validation);
    let memory = device.push_error_scope(ErrorFilter::OutOfMemory);
    let result = call();
    let errors = [memory, validation, internal].map(|scope| pollster::block_on(scope.pop()));
    match errors.into_iter().flatten().next() {
        None => result,
        Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::OutOfMemory),
        Some(other) => Err(Error::driver(other)),
    }
}
