//! The commands that share one submission, and their encoding.

use std::sync::{Arc, OnceLock};

use wgpu::{BufferSize, BufferUsages, CommandEncoder, ComputePass, SubmissionIndex};

use super::memory::create_buffer;
use super::pipeline::Compiled;

/// Enough to make a submission's own cost negligible.
const MAX_COMMANDS: usize = 64;

const MAX_PAYLOAD_BYTES: usize = 256 << 10;

/// The coarsest that any adapter asks of a uniform binding's offset.
const PAYLOAD_ALIGNMENT: usize = 256;

const COST_OF_A_COPIED_BYTE: u64 = 16;

/// Names a batch's submission, once it has been made.
pub type Receipt = Arc<OnceLock<SubmissionIndex>>;

/// A place in a buffer, and the bytes from there on that a command uses.
pub struct Region {
    pub buffer: wgpu::Buffer,
    pub offset: u64,
    pub size: BufferSize,
}

pub enum Command {
    /// Its payload is the shader's uniform block.
    Dispatch {
        compiled: Compiled,
        storage: Vec<Region>,
        grid: [u32; 2],
        cost: u64,
    },
    /// Copies its payload.
    Write { target: Region },
    Copy {
        source: wgpu::Buffer,
        offset: u64,
        target: Region,
    },
}

impl Command {
    fn cost(&self) -> u64 {
        match self {
            Self::Dispatch { cost, .. } => *cost,
            Self::Write { target } | Self::Copy { target, .. } => {
                target.size.get() * COST_OF_A_COPIED_BYTE
            }
        }
    }
}

#[derive(Default)]
pub struct Batch {
    /// Each with the offset and the size of its payload.
    commands: Vec<(Command, u64, Option<BufferSize>)>,
    payloads: Vec<u8>,
    cost: u64,
    pub receipt: Receipt,
}

/// Where the device finds the payloads. Every batch uses the same: the queue orders its writes.
pub fn payload_buffer(device: &wgpu::Device) -> wgpu::Buffer {
    let usage = BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    create_buffer(device, MAX_PAYLOAD_BYTES as u64, usage)
}

impl Batch {
    pub fn has_room_for(&self, command: &Command, payload: &[u8], max_cost: u64) -> bool {
        self.commands.len() < MAX_COMMANDS
            && self.payloads.len() + payload.len() <= MAX_PAYLOAD_BYTES
            && self.cost.saturating_add(command.cost()) <= max_cost
    }

    pub fn push(&mut self, command: Command, payload: &[u8]) {
        let start = self.payloads.len();
        let size = payload.len().next_multiple_of(PAYLOAD_ALIGNMENT);
        self.payloads.extend_from_slice(payload);
        self.payloads.resize(start + size, 0);
        self.cost += command.cost();
        self.commands
            .push((command, start as u64, BufferSize::new(size as u64)));
    }

    /// `None` if the driver refuses it.
    pub fn submit(
        self,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        payloads: &wgpu::Buffer,
    ) -> Option<SubmissionIndex> {
        if !self.payloads.is_empty() {
            queue.write_buffer(payloads, 0, &self.payloads);
        }
        let mut encoder = device.create_command_encoder(&Default::default());
        // Dispatches in a row share a pass, in which wgpu puts barriers between them.
        let mut pass = None;
        for &(ref command, offset, size) in &self.commands {
            match command {
                Command::Dispatch {
                    compiled,
                    storage,
                    grid: [columns, rows],
                    ..
                } => {
                    let uniform = wgpu::BufferBinding {
                        buffer: payloads,
                        offset,
                        size,
                    };
                    let pass = pass.get_or_insert_with(|| begin_pass(&mut encoder));
                    pass.set_pipeline(&compiled.pipeline);
                    pass.set_bind_group(0, &compiled.bind(device, uniform, storage), &[]);
                    pass.dispatch_workgroups(*columns, *rows, 1);
                }
                Command::Write { target } => {
                    pass = None;
                    copy(&mut encoder, payloads, offset, target);
                }
                Command::Copy {
                    source,
                    offset,
                    target,
                } => {
                    pass = None;
                    copy(&mut encoder, source, *offset, target);
                }
            }
        }
        drop(pass);
        queue.submit([encoder.finish()])
    }
}

fn begin_pass(encoder: &mut CommandEncoder) -> ComputePass<'static> {
    let pass = encoder.begin_compute_pass(&Default::default());
    pass.forget_lifetime()
}

fn copy(encoder: &mut CommandEncoder, source: &wgpu::Buffer, offset: u64, to: &Region) {
    encoder.copy_buffer_to_buffer(source, offset, &to.buffer, to.offset, to.size.get());
}
