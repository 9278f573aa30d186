//! Copies between the host and the device, and within the device.
//!
//! Data passes in chunks through reused staging buffers. `Queue::write_buffer` would allocate one
//! as large as the data, and lose the device if that failed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use wgpu::{BufferUsages, COPY_BUFFER_ALIGNMENT, MapMode};

use super::batch::{Command, Receipt, Submission};
use super::ledger::NUMBER_BYTES;
use super::memory::Memory;
use super::{Buffer, Device, Error, Result};
use crate::lock;

const CHUNK: usize = 4 << 20;

/// A download's proof, the number of a checkpoint, lies this far before its data.
const HEADER: usize = 256;

/// Enough for the host to fill or empty one buffer while the device copies another.
const RING_LENGTH: usize = 3;

/// Uploads up to this size travel with their batch, and so need not wait for the ring.
const SMALL_UPLOAD: usize = 64 << 10;

struct Staging {
    memory: Memory,
    last_use: Option<Receipt>,
}

/// Idle staging buffers of one direction, the longest idle first.
struct Ring {
    usage: BufferUsages,
    idle: Mutex<VecDeque<Staging>>,
}

impl Ring {
    /// Allocates up front, so that arrays can still be read when memory has run out.
    fn new(device: &wgpu::Device, usage: BufferUsages) -> Self {
        let idle = Mutex::default();
        let ring = Self { usage, idle };
        lock(&ring.idle).extend((0..RING_LENGTH).map(|_| ring.create(device)));
        ring
    }

    fn create(&self, device: &wgpu::Device) -> Staging {
        Staging {
            memory: Memory::new(device, (HEADER + CHUNK) as u64, self.usage),
            last_use: None,
        }
    }

    /// The ring runs dry if several threads transfer at once, or a failed transfer dropped some.
    fn take(&self, device: &Device) -> Result<Staging> {
        device.guarded(|| {
            let idle = lock(&self.idle).pop_front();
            Ok(idle.unwrap_or_else(|| self.create(&device.raw.get())))
        })
    }

    fn put(&self, staging: Staging) {
        let mut idle = lock(&self.idle);
        if idle.len() < RING_LENGTH {
            idle.push_back(staging);
        }
    }
}

pub(super) struct StagingRings {
    up: Ring,
    down: Ring,
}

impl StagingRings {
    pub(super) fn new(device: &wgpu::Device) -> Self {
        Self {
            up: Ring::new(device, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC),
            down: Ring::new(device, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
        }
    }
}

/// The device copies whole words only.
fn padded(bytes: usize) -> u64 {
    (bytes as u64).next_multiple_of(COPY_BUFFER_ALIGNMENT)
}

impl Device {
    /// Writes `data` at the start of `target`, and may overwrite the rest of its last word.
    pub fn upload(&self, target: &Buffer, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return self.check_usable();
        } else if data.len() <= SMALL_UPLOAD {
            let target = target.region(0, padded(data.len()));
            let command = Command::Write { target };
            return self.enqueue(command, data).map(drop);
        }
        for (chunk, offset) in data.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
            let mut staging = self.staging.up.take(self)?;
            let size = padded(chunk.len());
            self.map(&staging, MapMode::Write, size)?;
            self.guarded(|| {
                let buffer = staging.memory.raw.get();
                let view = buffer.get_mapped_range_mut(..size);
                let mut view = view.map_err(Error::driver)?;
                view.slice(..chunk.len()).copy_from_slice(chunk);
                drop(view);
                buffer.unmap();
                Ok(())
            })?;
            let command = Command::Copy {
                source: staging.memory.region(0, size),
                target: target.region(offset, size),
                proof: None,
            };
            staging.last_use = Some(self.enqueue(command, &[])?);
            self.staging.up.put(staging);
        }
        Ok(())
    }

    /// Fills `data` from `source`, starting at `offset`, a multiple of 4. If any earlier work did not
    /// run, it loses the device instead.
    pub fn download(&self, source: &Buffer, offset: u64, data: &mut [u8]) -> Result<()> {
        let mut previous = None;
        for (chunk, offset) in data.chunks_mut(CHUNK).zip((offset..).step_by(CHUNK)) {
            let mut staging = self.staging.down.take(self)?;
            let command = Command::Copy {
                source: source.region(offset, padded(chunk.len())),
                target: staging.memory.region(HEADER as u64, padded(chunk.len())),
                proof: Some(staging.memory.region(0, NUMBER_BYTES)),
            };
            staging.last_use = Some(self.enqueue(command, &[])?);
            if let Some((staging, chunk)) = previous.replace((staging, chunk)) {
                self.read_out(staging, chunk)?;
            }
        }
        if let Some((staging, chunk)) = previous {
            self.read_out(staging, chunk)?;
        }
        Ok(())
    }

    /// Copies the first `bytes` of `source`, rounded up to a word, to `target`.
    pub fn copy(&self, source: &Buffer, target: &Buffer, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let command = Command::Copy {
            source: source.region(0, padded(bytes)),
            target: target.region(0, padded(bytes)),
            proof: None,
        };
        self.enqueue(command, &[]).map(drop)
    }

    fn read_out(&self, staging: Staging, chunk: &mut [u8]) -> Result<()> {
        let size = padded(HEADER + chunk.len());
        let submission = self.map(&staging, MapMode::Read, size)?;
        let expected = submission.map(|it| it.checkpoint);
        self.guarded(|| {
            let buffer = staging.memory.raw.get();
            let view = buffer.get_mapped_range(..size).map_err(Error::driver)?;
            // What an earlier download left here is the number of an earlier checkpoint.
            if view.first_chunk().copied().map(u32::from_le_bytes) != expected {
                return Err(self.lose("some queued work did not run".into()));
            }
            chunk.copy_from_slice(&view[HEADER..][..chunk.len()]);
            drop(view);
            buffer.unmap();
            self.staging.down.put(staging);
            Ok(())
        })
    }

    /// Returns the last submission that used it.
    fn map<'a>(
        &self,
        staging: &'a Staging,
        mode: MapMode,
        size: u64,
    ) -> Result<Option<&'a Submission>> {
        // A buffer that is being mapped cannot be submitted.
        let last_use = staging.last_use.as_ref();
        let last_use = last_use.map(|it| self.submission_of(it)).transpose()?;
        let outcome = Arc::new(OnceLock::new());
        let report = Arc::clone(&outcome);
        self.guarded(|| {
            staging
                .memory
                .raw
                .get()
                .map_async(mode, ..size, move |result| {
                    report.get_or_init(|| result);
                });
            Ok(())
        })?;
        loop {
            self.wait(last_use.map(|it| &it.index), self.interrupted)?;
            if let Some(result) = outcome.get() {
                return result.clone().map(|()| last_use).map_err(Error::driver);
            }
            // Another thread's poll has taken the callback, and is about to run it.
            if (self.interrupted)() {
                return Err(Error::Interrupted);
            }
            std::thread::yield_now();
        }
    }
}
