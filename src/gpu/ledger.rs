//! The device's own record of the work that it has run.
//!
//! On Metal, wgpu reports a command buffer that failed as finished (gfx-rs/wgpu#9545), and a batch
//! is several of those: one for the payloads, and one for each pass and each run of copies. So every
//! pass ends in a numbered *checkpoint*, which the device passes only if it has passed the one before,
//! and if the copies between the two have left their stamp. A download brings back the number of the
//! last one passed, and any other than the expected one shows that something did not run.

use wgpu::BufferUsages;

use super::batch::Region;
use super::memory::Memory;
use super::pipeline::Compiled;
use super::{Handle, pipeline};

pub const NUMBER_BYTES: u64 = 4;

/// The fields of the shader's `Ledger`.
const PASSED_OFFSET: u64 = 0;
const STAMP_OFFSET: u64 = 4;
const LEDGER_BYTES: u64 = 16;

pub struct Ledger {
    pub shader: Handle<Compiled>,
    memory: Memory,
}

impl Ledger {
    /// It starts as zeros, and the first checkpoint is number 1.
    pub fn new(device: &wgpu::Device) -> Self {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Self {
            shader: pipeline::compile(device, include_str!("ledger.wgsl"), &[true]),
            memory: Memory::new(device, LEDGER_BYTES, usage),
        }
    }

    pub fn whole(&self) -> Region {
        self.memory.region(0, LEDGER_BYTES)
    }

    pub fn passed(&self) -> Region {
        self.memory.region(PASSED_OFFSET, NUMBER_BYTES)
    }

    pub fn stamp(&self) -> Region {
        self.memory.region(STAMP_OFFSET, NUMBER_BYTES)
    }
}

/// The shader's `Checkpoint`. Its first word is also the stamp.
pub fn checkpoint(number: u32, follows_copies: bool) -> [u8; 8] {
    bytemuck::cast([number, follows_copies.into()])
}
