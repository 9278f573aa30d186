//! Storage buffers, and the pool that recycles them.
//!
//! A freed buffer can be handed out again at once, even with work on it still queued, because the
//! one queue runs that work first.

use std::collections::VecDeque;

use wgpu::BufferUsages;

use super::{Device, Error, Interrupted, Result, lock, process};

/// Every buffer is a multiple of this, so a shader may read or write whole vectors at its end.
const PADDING: u64 = 256;

const MAX_POOLED_BYTES: u64 = 1 << 30;
const MAX_POOLED_BUFFERS: usize = 256;

/// Device memory, with unspecified contents at first.
pub struct Buffer {
    device: &'static Device,
    /// `None` only while being dropped.
    raw: Option<wgpu::Buffer>,
}

impl Buffer {
    pub(super) fn raw(&self) -> &wgpu::Buffer {
        self.raw.as_ref().expect("present until the drop")
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        process::release(self.raw.take(), |raw| {
            let evicted = lock(&self.device.pool).put(raw);
            drop(evicted);
        });
    }
}

/// Free buffers, oldest first.
#[derive(Default)]
pub(super) struct Pool {
    free: VecDeque<wgpu::Buffer>,
    bytes: u64,
}

impl Pool {
    fn take(&mut self, size: u64) -> Option<wgpu::Buffer> {
        let position = self.free.iter().rposition(|it| it.size() == size)?;
        self.bytes -= size;
        self.free.remove(position)
    }

    /// Keeps `buffer`, and returns the old ones that no longer fit.
    fn put(&mut self, buffer: wgpu::Buffer) -> Vec<wgpu::Buffer> {
        self.bytes += buffer.size();
        self.free.push_back(buffer);
        let mut evicted = Vec::new();
        while self.bytes > MAX_POOLED_BYTES || self.free.len() > MAX_POOLED_BUFFERS {
            let Some(oldest) = self.free.pop_front() else {
                break;
            };
            self.bytes -= oldest.size();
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
    pub fn allocate(&'static self, bytes: u64, interrupted: Interrupted) -> Result<Buffer> {
        let size = size_class(bytes, self.limits.max_buffer_size)?;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let obtain = || {
            let pooled = lock(&self.pool).take(size);
            Ok(pooled.unwrap_or_else(|| create_buffer(&self.raw, size, usage)))
        };
        let raw = match self.guarded(obtain) {
            Err(Error::OutOfMemory) => {
                // Dropped buffers go back to the driver once the work on them is done.
                self.guarded(|| {
                    *lock(&self.pool) = Pool::default();
                    Ok(())
                })?;
                self.synchronize(interrupted)?;
                self.guarded(obtain)
            }
            first_try => first_try,
        }?;
        Ok(Buffer {
            device: self,
            raw: Some(raw),
        })
    }
}

pub(super) fn create_buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}
