//! Storage buffers, and the pool that recycles them.
//!
//! A freed buffer can be handed out again at once, even with work on it still queued, because the
//! one queue runs that work first.

use std::collections::VecDeque;

use wgpu::BufferUsages;

use super::batch::Region;
use super::{Device, Error, Handle, Result, process};
use crate::lock;

/// Every buffer is a multiple of this, so a shader may read or write whole vectors at its end.
const PADDING: u64 = 256;

/// What the pool may hold even when the device is idle.
const RESERVE_BYTES: u64 = 1 << 30;
const MAX_POOLED_BUFFERS: usize = 256;

/// A buffer of any usage.
pub(super) struct Memory {
    pub raw: Handle<wgpu::Buffer>,
    size: u64,
}

impl Memory {
    pub fn new(device: &wgpu::Device, size: u64, usage: BufferUsages) -> Self {
        let raw = Handle::new(device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        }));
        Self { raw, size }
    }

    pub fn region(&self, offset: u64, size: u64) -> Region {
        Region {
            buffer: self.raw.clone(),
            offset,
            size,
        }
    }
}

/// Device memory, with unspecified contents at first.
pub struct Buffer {
    device: &'static Device,
    /// `None` only while being dropped.
    memory: Option<Memory>,
}

impl Buffer {
    pub fn region(&self, offset: u64, size: u64) -> Region {
        let memory = self.memory.as_ref().expect("present until the drop");
        memory.region(offset, size)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        process::release(self.memory.take(), |memory| {
            let evicted = lock(&self.device.pool).put(memory);
            if !evicted.is_empty() {
                self.device.dispose(evicted);
            }
        });
    }
}

/// Free buffers, oldest first.
///
/// While there is work it keeps buffers of any size, so long as they and the live ones take no more
/// than the live ones did at their peak, plus the reserve.
#[derive(Default)]
pub(super) struct Pool {
    free: VecDeque<Memory>,
    bytes: u64,
    /// How far the bytes of the live buffers are below their peak.
    below_peak: u64,
    is_resting: bool,
}

impl Pool {
    /// A buffer of `size`, or else the old ones that must go to make room for a new one.
    fn take(&mut self, size: u64) -> std::result::Result<Memory, Vec<Memory>> {
        self.below_peak = self.below_peak.saturating_sub(size);
        let position = self.free.iter().rposition(|it| it.size == size);
        let found = position.and_then(|it| self.free.remove(it));
        found
            .inspect(|_| self.bytes -= size)
            .ok_or_else(|| self.evict())
    }

    /// Keeps `buffer`, and returns the old ones that no longer fit.
    fn put(&mut self, buffer: Memory) -> Vec<Memory> {
        if !self.is_resting {
            self.below_peak += buffer.size;
        }
        self.bytes += buffer.size;
        self.free.push_back(buffer);
        self.evict()
    }

    /// Keeps only the reserve until `resume`, and returns the rest.
    pub(super) fn rest(&mut self) -> Vec<Memory> {
        (self.is_resting, self.below_peak) = (true, 0);
        self.evict()
    }

    pub(super) fn resume(&mut self) {
        self.is_resting = false;
    }

    fn evict(&mut self) -> Vec<Memory> {
        let mut evicted = Vec::new();
        while self.bytes > RESERVE_BYTES + self.below_peak || self.free.len() > MAX_POOLED_BUFFERS {
            let Some(oldest) = self.free.pop_front() else {
                break;
            };
            self.bytes -= oldest.size;
            evicted.push(oldest);
        }
        evicted
    }
}

/// Rounds up by at most an eighth, so that arrays of similar sizes share buffers.
fn size_class(bytes: u64, limit: u64) -> Result<u64> {
    let limit = limit - limit % PADDING;
    if bytes > limit {
        return Err(Error::TooLarge { bytes, limit });
    }
    let step = PADDING.max(bytes.next_power_of_two() / 16);
    Ok(bytes.max(1).next_multiple_of(step).min(limit))
}

impl Device {
    pub fn allocate(&'static self, bytes: u64) -> Result<Buffer> {
        let size = size_class(bytes, self.limits.max_buffer_size)?;
        self.check_usable()?;
        let pooled = lock(&self.pool).take(size);
        let memory = pooled.or_else(|evicted| {
            self.dispose(evicted);
            self.create_storage(size)
        })?;
        Ok(Buffer {
            device: self,
            memory: Some(memory),
        })
    }

    fn create_storage(&self, size: u64) -> Result<Memory> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let create = || Ok(Memory::new(&self.raw.get(), size, usage));
        match self.guarded(create) {
            Err(Error::OutOfMemory) => {
                // Dropped buffers go back to the driver once the work on them is done.
                let pool = std::mem::take(&mut *lock(&self.pool));
                self.dispose(pool);
                self.synchronize()?;
                self.guarded(create)
            }
            first_try => first_try,
        }
    }

    pub fn pooled_bytes(&self) -> Result<u64> {
        self.check_usable()?;
        Ok(lock(&self.pool).bytes)
    }
}
