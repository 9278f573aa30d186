//! The process's one device: opening it, calling it safely and waiting for it.

use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use wgpu::{ErrorFilter, Features, PollError, PollType, SubmissionIndex};

use super::ledger::Ledger;
use super::memory::{Memory, Pool};
use super::submitter::Backlog;
use super::transfer::StagingRings;
use super::{Error, Handle, Result, adapters, batch, process};

/// Asked, with no lock held, between the slices of a wait. `true` abandons the wait.
type Interrupted = fn() -> bool;

pub(super) const WAIT_SLICE: Duration = Duration::from_millis(50);

/// The most unfinished submissions: enough to keep the device busy while the next batch grows.
const QUEUE_DEPTH: usize = 3;

/// lavapipe blocks a submission until the one before it has run, under locks that would keep other
/// threads' waits from being interrupted.
const SOFTWARE_QUEUE_DEPTH: usize = 1;

/// The most work in one submission, in words of shader source run. At some 5 words an instruction,
/// a weak integrated GPU needs a tenth of the 2 s after which Windows resets it.
const MAX_COST: u64 = 1 << 36;

/// The fastest cards would finish the above before the next submission is made.
const DISCRETE_MAX_COST: u64 = 8 * MAX_COST;

/// Shaders are quicker with these, and give the same exact results without.
const OPTIONAL_FEATURES: Features = Features::SHADER_INT64.union(Features::SHADER_F64);

/// Never dropped: a forked child must not, and `shut_down` destroys what its handles hold.
static DEVICE: OnceLock<Device> = OnceLock::new();

pub struct Device {
    pub(super) raw: Handle<wgpu::Device>,
    pub(super) queue: Handle<wgpu::Queue>,
    pub(super) pool: Mutex<Pool>,
    pub(super) staging: StagingRings,
    pub(super) backlog: Backlog,
    pub(super) payloads: Memory,
    pub(super) ledger: Ledger,
    pub(super) queue_depth: usize,
    /// For the waits of callers.
    pub(super) interrupted: Interrupted,
    pub limits: wgpu::Limits,
    pub features: Features,
    pub max_cost: u64,
    loss: Arc<OnceLock<String>>,
    /// OpenGL has one context, and wgpu panics in a thread that waits long for it.
    one_thread_at_a_time: bool,
}

impl Device {
    /// The device, opened on the adapter at `index` unless it is open already.
    pub fn open(index: usize, interrupted: Interrupted) -> Result<&'static Self> {
        let adapter = adapters()?.get(index);
        let adapter = adapter.ok_or_else(|| Error::driver("there is no such adapter"))?;
        let device = match DEVICE.get() {
            Some(device) => device,
            None => {
                let device =
                    process::enter(false, || Self::request(&adapter.raw.get(), interrupted))?;
                DEVICE.get_or_init(|| device)
            }
        };
        static STARTED: Once = Once::new();
        STARTED.call_once(|| device.start_submitting());
        Ok(device)
    }

    fn request(adapter: &wgpu::Adapter, interrupted: Interrupted) -> Result<Self> {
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
        // In this order, since they are destroyed in the opposite one.
        let (device, queue) = (Handle::new(raw.clone()), Handle::new(queue));
        let (staging, payloads, ledger) = capture_errors(&raw, || {
            let payloads = batch::payload_buffer(&raw);
            Ok((StagingRings::new(&raw), payloads, Ledger::new(&raw)))
        })?;
        Ok(Self {
            raw: device,
            queue,
            pool: Mutex::default(),
            staging,
            backlog: Backlog::default(),
            payloads,
            ledger,
            interrupted,
            limits,
            features: raw.features() & OPTIONAL_FEATURES,
            queue_depth: match info.device_type {
                wgpu::DeviceType::Cpu => SOFTWARE_QUEUE_DEPTH,
                _ => QUEUE_DEPTH,
            },
            max_cost: match info.device_type {
                wgpu::DeviceType::DiscreteGpu => DISCRETE_MAX_COST,
                _ => MAX_COST,
            },
            loss,
            one_thread_at_a_time: info.backend == wgpu::Backend::Gl,
        })
    }

    /// Runs `call`, which may use wgpu, and turns every way that can fail into an `Error`.
    /// Calls must not nest.
    pub(super) fn guarded<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.through_gate(self.one_thread_at_a_time, call)
    }

    fn through_gate<T>(&self, alone: bool, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_usable()?;
        let result = process::enter(alone, || capture_errors(&self.raw.get(), call));
        // A loss explains any other error, and voids a result.
        self.check_alive().and(result)
    }

    fn check_alive(&self) -> Result<()> {
        let cause = self.loss.get();
        cause.map_or(Ok(()), |cause| Err(Error::Lost(cause.clone())))
    }

    /// Call it before taking any lock.
    pub(super) fn check_usable(&self) -> Result<()> {
        process::claim()?;
        self.check_alive()
    }

    /// Makes every later call fail. The first cause is the one reported.
    pub(super) fn lose(&self, cause: String) -> Error {
        Error::Lost(self.loss.get_or_init(|| cause).clone())
    }

    /// Drops driver objects. A failure is left for the next call on the device to report.
    pub(super) fn dispose<T>(&self, objects: T) {
        let _ = self.guarded(|| {
            drop(objects);
            Ok(())
        });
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
            match self.guarded(|| Ok(self.raw.get().poll(poll.clone())))? {
                Ok(_) => return Ok(()),
                Err(PollError::Timeout) if interrupted() => return Err(Error::Interrupted),
                Err(PollError::Timeout) => {}
                Err(other) => return Err(Error::driver(other)),
            }
        }
    }

    /// Loses the device, as a driver reset would, and so returns `Error::Lost`.
    pub fn destroy(&self) -> Result<()> {
        // wgpu reports the loss only to a poll that finds the queue empty, so nobody may add to it.
        self.through_gate(true, || {
            let raw = self.raw.get();
            raw.destroy();
            let finished = raw.poll(PollType::wait_indefinitely());
            finished.map(drop).map_err(Error::driver)
        })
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
