//! What one thread does: units, the blocks of each, and the tiles of each block.
#![allow(unsafe_code)]

use std::ops::Range;

use smallvec::smallvec;

use super::accumulator::Accumulate;
use super::grid::{Unit, volume};
use super::job::Job;
use super::pace::Pace;
use super::program::{Action, Place};
use super::space::Region;
use super::{Binding, Error, Few, Host, Producer, Source, reserve};
use crate::cpu::memory::gather::{OVERRUN_BYTES, pack};
use crate::cpu::memory::walk::Walk;
use crate::cpu::{CACHE_LINE_BYTES, MAX_INPUTS, Operand};

/// A row is short if eight fit a tile, or this many elements.
const SHORT_ROWS_TILE: usize = 512;
const LONG_ROW: usize = 512;

/// Uninitialised memory that starts on a cache line.
#[derive(Default)]
struct Buffer(Vec<u8>);

impl Buffer {
    fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        reserve(&mut self.0, bytes + CACHE_LINE_BYTES)
    }

    fn start(&mut self) -> *mut u8 {
        let start = self.0.as_mut_ptr();
        start.wrapping_add(start.addr().wrapping_neg() % CACHE_LINE_BYTES)
    }
}

/// The part of a producer that was last computed.
struct ProducedPart<'a> {
    worker: Worker<'a>,
    region: Option<Region>,
    outputs: Vec<Buffer>,
    /// In elements, for each dimension of the reader.
    strides: Vec<usize>,
}

impl ProducedPart<'_> {
    /// Computes what a block of the reader needs, unless the last one needed the same.
    fn prepare(&mut self, producer: &Producer, block: &Region) -> Result<(), Error> {
        let (stage, region) = (&*producer.stage, producer.region_for(block));
        if self.region.as_ref() == Some(&region) {
            return Ok(());
        }
        let mut results = 1;
        for &dimension in producer.follows.iter().rev().flatten() {
            self.strides[dimension] = results;
            results *= block[dimension].len();
        }
        for (buffer, dtype) in self.outputs.iter_mut().zip(stage.output_dtypes()) {
            buffer.grow(results * dtype.size() + OVERRUN_BYTES)?;
        }
        let outputs: Vec<_> = self.outputs.iter_mut().map(Buffer::start).collect();
        let run_units = |job: &Job<'_>| self.worker.run_units(job, 0..job.grid.units);
        // SAFETY: the buffers are this producer's own. Every kept dimension follows one of the
        // reader's, so the region has `results` results.
        unsafe { Job::compute(stage, region.clone(), &outputs, run_units)? };
        self.region = Some(region);
        Ok(())
    }
}

/// One thread's working memory for a stage. Made only under the conditions of [`Binding::run`].
pub struct Worker<'a> {
    binding: &'a Binding<'a>,
    host: &'a dyn Host,
    registers: Buffer,
    register_bytes: usize,
    /// Where each instruction left its part of the current tile.
    values: Vec<Operand>,
    args: Vec<Operand>,
    walks: Vec<Walk>,
    accumulators: Vec<Box<dyn Accumulate>>,
    /// Whether each takes the current sweep over a unit.
    are_sweeping: Few<bool>,
    producers: Vec<ProducedPart<'a>>,
    block: Region,
    pace: Pace,
    elements_done: usize,
}

// SAFETY: its pointers are to its own buffers and the call's arrays, which any thread may read.
unsafe impl Send for Worker<'_> {}

impl<'a> Worker<'a> {
    pub fn new(binding: &'a Binding<'a>, host: &'a dyn Host) -> Result<Self, Error> {
        let (stage, program) = (binding.stage, &binding.stage.program);
        let tile_len = program.tile_len.min(stage.lens.iter().product());
        // The gap also keeps NumPy's loops from taking neighbours to overlap.
        let register_bytes =
            (tile_len * program.widest + OVERRUN_BYTES).next_multiple_of(CACHE_LINE_BYTES);
        let mut registers = Buffer::default();
        registers.grow(program.registers * register_bytes)?;
        let produced_part = |producer: &'a Binding<'a>| {
            Ok(ProducedPart {
                worker: Self::new(producer, host)?,
                region: None,
                outputs: producer
                    .stage
                    .output_dtypes()
                    .map(|_| Buffer::default())
                    .collect(),
                strides: vec![0; stage.lens.len()],
            })
        };
        let most_args = program.instructions.iter().map(|it| it.args.len()).max();
        Ok(Self {
            binding,
            host,
            registers,
            register_bytes,
            values: vec![Operand::UNUSED; program.instructions.len()],
            args: vec![Operand::UNUSED; most_args.unwrap_or(0)],
            walks: program.inputs.iter().copied().map(Walk::new).collect(),
            accumulators: program.accumulators().collect(),
            are_sweeping: smallvec![true; program.reductions.len()],
            producers: binding
                .producers
                .iter()
                .map(produced_part)
                .collect::<Result<_, _>>()?,
            block: smallvec![0..0; stage.lens.len()],
            pace: Pace::new(program),
            elements_done: 0,
        })
    }

    /// The elements that its steps and reductions have gone through, and those of its producers.
    pub fn evaluations(&self) -> usize {
        let produced = self.producers.iter().map(|part| part.worker.evaluations());
        self.elements_done * self.binding.stage.program.evaluations + produced.sum::<usize>()
    }

    pub fn run_units(&mut self, job: &Job<'_>, units: Range<usize>) -> Result<(), Error> {
        for index in units {
            let unit = job.grid.enter_unit(index, &mut self.block);
            for accumulator in &mut self.accumulators {
                accumulator.begin(unit.groups)?;
            }
            self.are_sweeping.fill(true);
            loop {
                for reduced_block in unit.reduced_blocks.clone() {
                    job.grid.enter_reduced_block(reduced_block, &mut self.block);
                    self.aim_walks()?;
                    self.run_block(job, &unit)?;
                }
                for (accumulator, again) in self.accumulators.iter_mut().zip(&mut self.are_sweeping)
                {
                    *again = *again && accumulator.end_sweep()?;
                }
                if !self.are_sweeping.contains(&true) {
                    break;
                }
            }
            for (reduction, accumulator) in self.accumulators.iter_mut().enumerate() {
                job.deliver(reduction, &unit, &mut **accumulator)?;
            }
        }
        Ok(())
    }

    fn aim_walks(&mut self) -> Result<(), Error> {
        let (stage, block) = (self.binding.stage, &self.block);
        for (part, producer) in self.producers.iter_mut().zip(&stage.producers) {
            part.prepare(producer, block)?;
        }
        let lens = || block.iter().map(Range::len);
        for (input, walk) in self.walks.iter_mut().enumerate() {
            if let Some(view) = &self.binding.views[input] {
                let strides = || view.strides.iter().copied();
                let offsets = (block.iter().zip(strides())).map(|(it, by)| it.start as isize * by);
                walk.aim(
                    view.start.wrapping_offset(offsets.sum()),
                    lens().zip(strides()),
                );
            } else if let Source::Producer { producer, output } = stage.sources[input] {
                let part = &mut self.producers[producer];
                let size = stage.program.inputs[input].size();
                let strides = part.strides.iter().map(|stride| (stride * size) as isize);
                walk.aim(part.outputs[output].start(), lens().zip(strides));
            }
        }
        Ok(())
    }

    fn run_block(&mut self, job: &Job<'_>, unit: &Unit) -> Result<(), Error> {
        let program = &self.binding.stage.program;
        let (block_len, mut longest) = (volume(&self.block), program.tile_len);
        self.elements_done += block_len;
        // A tile lies within one row of every input if rows are long, and else has whole rows:
        // 16 at a time if they fit, so that the kernels get whole vectors.
        let mut row = self
            .walks
            .iter()
            .map(Walk::row_len)
            .fold(block_len, usize::min);
        let group = unit.groups.rows * unit.groups.columns;
        if program.reduces() && group * 8 <= longest.min(SHORT_ROWS_TILE) {
            row = row.min(group);
        }
        // States take longer to start on a row than a repeated weight takes to be spelt out.
        let joins_rows = program.has_states() && row < group.min(LONG_ROW) && row * 2 <= longest;
        if joins_rows || row * 8 <= longest.min(SHORT_ROWS_TILE) {
            let batch = if row * 16 <= longest { row * 16 } else { row };
            row = longest - longest % batch;
        } else if program.is_direct && self.walks.iter().all(Walk::needs_no_copy) {
            // No register is used, so nothing limits a tile.
            longest = row;
        }
        for row_start in (0..block_len).step_by(row) {
            let row_end = block_len.min(row_start + row);
            let mut first = row_start;
            while first < row_end {
                let len = self.pace.tile_len.min(longest).min(row_end - first);
                self.run_tile(job, unit, first, len)?;
                first += len;
                if self.pace.after_tile(program, len) {
                    self.host.poll()?;
                }
            }
        }
        Ok(())
    }

    /// Runs the program on `len` elements of the block, from `first` on.
    #[inline]
    fn run_tile(
        &mut self,
        job: &Job<'_>,
        unit: &Unit,
        first: usize,
        len: usize,
    ) -> Result<(), Error> {
        let (program, first_result) = (&self.binding.stage.program, unit.first_result);
        let fits_registers = len * program.widest + OVERRUN_BYTES <= self.register_bytes;
        debug_assert!(len > 0 && (fits_registers || program.is_direct));
        debug_assert!(program.reduces() || first_result + first + len <= job.grid.results);
        let registers = self.registers.start();
        for (position, instruction) in program.instructions.iter().enumerate() {
            let place = Operand {
                start: match instruction.place {
                    Place::Register(index) => registers.wrapping_add(index * self.register_bytes),
                    Place::Output(output) => job.result(output, first_result + first),
                },
                stride: instruction.dtype.size() as isize,
            };
            // SAFETY: the grid keeps the tile within the inputs and the outputs, and a register
            // holds a tile of any step that uses it, with the overrun. No argument is in `place`. Routines
            // were made for the types of their steps, and reduced steps have the term type.
            unsafe {
                let mut value = place;
                match &instruction.action {
                    Action::Load { input } => value = self.walks[*input].tile(first, len, place),
                    Action::Apply(routine) => {
                        let args = &mut self.args[..instruction.args.len()];
                        let mut repeats = true;
                        for (operand, &arg) in args.iter_mut().zip(&instruction.args) {
                            *operand = self.values[arg];
                            repeats &= operand.stride == 0;
                        }
                        debug_assert!(args.iter().all(|arg| arg.start != place.start));
                        routine.apply(args, place, if repeats { 1 } else { len })?;
                        value.stride = if repeats { 0 } else { place.stride };
                    }
                }
                if value.stride == 0 && instruction.must_be_packed {
                    let mut element = [0; 16];
                    let start = element.as_mut_ptr();
                    value
                        .start
                        .copy_to_nonoverlapping(start, instruction.dtype.size());
                    pack(Operand { start, stride: 0 }, place, len);
                    value = place;
                }
                self.values[position] = value;
                for &reduction in instruction
                    .reductions
                    .iter()
                    .filter(|&&it| self.are_sweeping[it])
                {
                    let steps = program.reductions[reduction].operands.iter();
                    let mut operands = [value; MAX_INPUTS];
                    operands
                        .iter_mut()
                        .zip(steps)
                        .for_each(|(it, &step)| *it = self.values[step]);
                    self.accumulators[reduction].add(&operands, len, job.scaled)?;
                }
            }
        }
        Ok(())
    }
}
