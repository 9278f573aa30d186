//! The commands that share one submission, and their encoding.

use std::sync::{Arc, OnceLock};

use wgpu::{BufferUsages, CommandEncoder, ComputePass, SubmissionIndex};

use super::ledger::{self, NUMBER_BYTES};
use super::memory::Memory;
use super::pipeline::Compiled;
use super::{Device, Handle};

/// Enough to make a submission's own cost negligible.
const MAX_COMMANDS: usize = 64;

const MAX_PAYLOAD_BYTES: usize = 256 << 10;

/// The coarsest that any adapter asks of a uniform binding's offset.
const PAYLOAD_ALIGNMENT: usize = 256;

const COST_OF_A_COPIED_BYTE: u64 = 16;

/// Names a batch's submission, once it has been made.
pub type Receipt = Arc<OnceLock<Submission>>;

pub struct Submission {
    pub index: SubmissionIndex,
    /// The number of its last checkpoint.
    pub checkpoint: u32,
}

/// For tests: what to leave out of a submission without a word, as a driver may.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Batch,
    Copies,
    Payloads,
}

/// A place in a buffer, and the bytes from there on that a command uses.
pub struct Region {
    pub(super) buffer: Handle<wgpu::Buffer>,
    pub offset: u64,
    pub size: u64,
}

pub enum Command {
    /// Its payload is the shader's uniform block.
    Dispatch(Dispatch),
    /// Copies its payload.
    Write { target: Region },
    Copy {
        source: Region,
        target: Region,
        /// Where to leave the number of the last checkpoint passed, at the end of the batch.
        proof: Option<Region>,
    },
}

pub struct Dispatch {
    pub compiled: Handle<Compiled>,
    pub storage: Vec<Region>,
    pub grid: [u32; 2],
    pub cost: u64,
}

impl Command {
    fn cost(&self) -> u64 {
        match self {
            Self::Dispatch(dispatch) => dispatch.cost,
            Self::Write { target } | Self::Copy { target, .. } => {
                target.size * COST_OF_A_COPIED_BYTE
            }
        }
    }

    fn is_dispatch(&self) -> bool {
        matches!(self, Self::Dispatch(_))
    }
}

/// The offset and the padded size of a payload.
type Span = (u64, u64);

#[derive(Default)]
pub struct Batch {
    commands: Vec<(Command, Span)>,
    payloads: Vec<u8>,
    cost: u64,
    pub receipt: Receipt,
}

/// Where the device finds the payloads. Every batch uses the same: the queue orders its writes.
pub fn payload_buffer(device: &wgpu::Device) -> Memory {
    let usage = BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    let checkpoints = MAX_COMMANDS * PAYLOAD_ALIGNMENT;
    Memory::new(device, (MAX_PAYLOAD_BYTES + checkpoints) as u64, usage)
}

fn append(payloads: &mut Vec<u8>, payload: &[u8]) -> Span {
    let start = payloads.len();
    let size = payload.len().next_multiple_of(PAYLOAD_ALIGNMENT);
    payloads.extend_from_slice(payload);
    payloads.resize(start + size, 0);
    (start as u64, size as u64)
}

impl Batch {
    pub fn has_room_for(&self, command: &Command, payload: &[u8], max_cost: u64) -> bool {
        self.commands.len() < MAX_COMMANDS
            && self.payloads.len() + payload.len() <= MAX_PAYLOAD_BYTES
            && self.cost.saturating_add(command.cost()) <= max_cost
    }

    pub fn push(&mut self, command: Command, payload: &[u8]) {
        self.cost += command.cost();
        let span = append(&mut self.payloads, payload);
        self.commands.push((command, span));
    }

    /// `checkpoint` is the last of the batch before. `None` if the driver refuses it.
    pub fn submit(
        mut self,
        device: &Device,
        mut checkpoint: u32,
        fault: Option<Fault>,
    ) -> Option<Submission> {
        let (raw, queue, ledger) = (device.raw.get(), device.queue.get(), &device.ledger);
        let payload = |(offset, _): Span, size| device.payloads.region(offset, size);
        let uniform = |span: Span| payload(span, span.1.max(NUMBER_BYTES));
        let check = Dispatch {
            compiled: ledger.shader.clone(),
            storage: vec![ledger.whole()],
            grid: [1, 1],
            cost: 0,
        };
        let mut encoder = raw.create_command_encoder(&Default::default());
        // Each stretch is some copies and then some dispatches.
        let stretches = self
            .commands
            .chunk_by(|(first, _), (next, _)| next.is_dispatch() || !first.is_dispatch());
        for stretch in stretches {
            let copies = stretch.iter().take_while(|it| !it.0.is_dispatch()).count();
            checkpoint = checkpoint.wrapping_add(1);
            let own = ledger::checkpoint(checkpoint, copies > 0);
            let own = append(&mut self.payloads, &own);
            if copies > 0 && fault != Some(Fault::Copies) {
                for (command, span) in &stretch[..copies] {
                    match command {
                        Command::Write { target } => {
                            copy(&mut encoder, &payload(*span, target.size), target);
                        }
                        Command::Copy { source, target, .. } => copy(&mut encoder, source, target),
                        Command::Dispatch(_) => unreachable!("the copies come first"),
                    }
                }
                copy(&mut encoder, &payload(own, NUMBER_BYTES), &ledger.stamp());
            }
            // wgpu puts barriers between the dispatches of a pass.
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (command, span) in stretch {
                if let Command::Dispatch(dispatch) = command {
                    dispatch.encode(&raw, &mut pass, &uniform(*span));
                }
            }
            check.encode(&raw, &mut pass, &uniform(own));
        }
        for (command, _) in &self.commands {
            if let Command::Copy {
                proof: Some(proof), ..
            } = command
            {
                copy(&mut encoder, &ledger.passed(), proof);
            }
        }
        if fault != Some(Fault::Payloads) {
            queue.write_buffer(&device.payloads.raw.get(), 0, &self.payloads);
        }
        let encoded = (fault != Some(Fault::Batch)).then(|| encoder.finish());
        let index = queue.submit(encoded)?;
        Some(Submission { index, checkpoint })
    }
}

impl Dispatch {
    fn encode(&self, device: &wgpu::Device, pass: &mut ComputePass, uniform: &Region) {
        let compiled = self.compiled.get();
        pass.set_pipeline(&compiled.pipeline);
        pass.set_bind_group(0, &compiled.bind(device, uniform, &self.storage), &[]);
        pass.dispatch_workgroups(self.grid[0], self.grid[1], 1);
    }
}

fn copy(encoder: &mut CommandEncoder, from: &Region, to: &Region) {
    let (source, target) = (from.buffer.get(), to.buffer.get());
    encoder.copy_buffer_to_buffer(&source, from.offset, &target, to.offset, to.size);
}
