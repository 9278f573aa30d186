//! A straight line of steps, each with the place where it leaves its tile.

use std::collections::BTreeSet;

use super::accumulator::Accumulate;
use super::routine::MOVE_PICOSECONDS;
use super::{Conversion, Error, Opcode, Reducer, Routine, Sizes, chains, require};
use crate::cpu::cast;
use crate::dtype::DType;

/// Tiles shrink to keep one thread's registers within this.
const REGISTER_FILE_BYTES: usize = 256 << 10;
const SHORTEST_TILE: usize = 16;

/// A value of `dtype`: `routine` on earlier steps, or without one the stage's next input.
pub struct Step {
    pub routine: Option<Box<dyn Routine>>,
    /// What the machine would do in place of the routine, on the dtypes that it has.
    pub opcode: Option<Opcode>,
    pub dtype: DType,
    pub args: Vec<usize>,
}

/// A step, stored or reduced.
pub struct Output {
    pub step: usize,
    pub reducer: Option<Reducer>,
}

pub(super) struct Product {
    pub dtype: DType,
    reducer: Option<Reducer>,
}

pub(super) enum Action {
    Load { input: usize },
    Apply(Box<dyn Routine>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Register(usize),
    Output(usize),
}

pub(super) struct Instruction {
    pub action: Action,
    pub args: Vec<usize>,
    pub dtype: DType,
    pub place: Place,
    /// Whether a value that repeats must be written out all the same.
    pub must_be_packed: bool,
    /// The outputs that reduce this value.
    pub reductions: Vec<usize>,
}

pub struct Program {
    pub(super) instructions: Vec<Instruction>,
    pub(super) inputs: Vec<DType>,
    pub(super) outputs: Vec<Product>,
    pub(super) registers: usize,
    pub(super) widest: usize,
    /// As long as leaves what the routines compute in the first-level cache.
    unprefetched_tile_bytes: usize,
    pub(super) picoseconds: usize,
    pub(super) has_stranger: bool,
    /// Whether its inputs are read side by side, so that the hardware prefetches them best.
    reads_abreast: bool,
    /// The ops and reductions that each element goes through.
    pub(super) evaluations: usize,
    pub(super) sizes: Sizes,
}

impl Program {
    /// Each routine and reducer must have been made for the types of its step and arguments. Either
    /// all the outputs are reduced, or none.
    pub fn new(steps: Vec<Step>, mut outputs: Vec<Output>, sizes: Sizes) -> Result<Self, Error> {
        let mut program = Self {
            instructions: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            registers: 0,
            widest: 1,
            unprefetched_tile_bytes: 0,
            picoseconds: 0,
            has_stranger: false,
            reads_abreast: false,
            evaluations: steps.iter().filter(|it| it.routine.is_some()).count() + outputs.len(),
            sizes,
        };
        let looks_back = |(position, step): (_, &Step)| step.args.iter().all(|&arg| arg < position);
        require(steps.iter().enumerate().all(looks_back), "a later step")?;
        require(
            outputs.iter().all(|it| it.step < steps.len()),
            "no such step",
        )?;
        let count = steps.len();
        let steps = chains::join(steps, &mut outputs);
        let has_chain = steps.len() < count;
        for step in steps {
            program.push(step);
        }
        for output in outputs {
            program.add_output(output);
        }
        let alike = |output: &Product| output.reducer.is_some() == program.reduces();
        require(
            program.outputs.iter().all(alike),
            "stored and reduced outputs",
        )?;
        program.reads_abreast = has_chain || (program.visits() == 1 && !program.reduces());
        program.assign_registers();
        let most = REGISTER_FILE_BYTES / program.registers.max(1);
        let shared = (knob("L1", 8) * sizes.tile_bytes / program.computed_registers().max(1))
            .clamp(sizes.tile_bytes, knob("MAXT", 4) * sizes.tile_bytes);
        program.unprefetched_tile_bytes = 1 << shared.min(most).max(1).ilog2();
        program.sizes.tile_bytes = 1 << sizes.tile_bytes.min(most).max(1).ilog2();
        Ok(program)
    }

    /// Whether a sweep over so many elements should ask for its memory ahead.
    pub(super) fn prefetches(&self, len: usize) -> bool {
        len >= self.sizes.prefetch_from_len && !self.reads_abreast
    }

    /// The longest tile of a sweep over so many elements.
    pub(super) fn tile_len(&self, len: usize) -> usize {
        let bytes = match self.prefetches(len) {
            true => self.sizes.tile_bytes,
            false => self.unprefetched_tile_bytes,
        };
        (bytes >> self.widest.ilog2()).max(SHORTEST_TILE).min(len)
    }

    pub(super) fn reduces(&self) -> bool {
        self.outputs.first().is_some_and(|it| it.reducer.is_some())
    }

    /// A new accumulator for each reduced output.
    pub(super) fn accumulators(&self) -> impl Iterator<Item = Box<dyn Accumulate>> {
        let reducers = self.outputs.iter().flat_map(|output| &output.reducer);
        reducers.map(|reducer| (reducer.start)())
    }

    /// How many times a tile is gone through: once for each routine, and for each reduction.
    pub(super) fn visits(&self) -> usize {
        let visits = |it: &Instruction| usize::from(!it.args.is_empty()) + it.reductions.len();
        self.instructions.iter().map(visits).sum()
    }

    fn push(&mut self, step: Step) -> usize {
        let position = self.instructions.len();
        self.widest = self.widest.max(step.dtype.size());
        let action = match step.routine {
            Some(routine) => {
                self.picoseconds += routine.picoseconds();
                self.has_stranger |= routine.is_stranger();
                for (input, &arg) in step.args.iter().enumerate() {
                    self.instructions[arg].must_be_packed |= routine.needs_packed(input);
                }
                Action::Apply(routine)
            }
            None => {
                self.inputs.push(step.dtype);
                let input = self.inputs.len() - 1;
                Action::Load { input }
            }
        };
        self.instructions.push(Instruction {
            action,
            args: step.args,
            dtype: step.dtype,
            place: Place::Register(0),
            must_be_packed: false,
            reductions: Vec::new(),
        });
        position
    }

    fn push_cast(&mut self, arg: usize, dtype: DType) -> usize {
        let map = cast::between(self.instructions[arg].dtype, dtype);
        self.push(Step {
            routine: Some(Box::new(Conversion(map))),
            opcode: None,
            dtype,
            args: vec![arg],
        })
    }

    fn add_output(&mut self, Output { mut step, reducer }: Output) {
        let (index, dtype) = (self.outputs.len(), self.instructions[step].dtype);
        if let Some(reducer) = &reducer {
            if reducer.terms != dtype {
                step = self.push_cast(step, reducer.terms);
            }
            self.instructions[step].reductions.push(index);
            self.picoseconds += MOVE_PICOSECONDS;
        } else {
            let Instruction { action, place, .. } = &self.instructions[step];
            if matches!(action, Action::Load { .. }) || matches!(place, Place::Output(_)) {
                step = self.push_cast(step, dtype);
            }
            self.instructions[step].place = Place::Output(index);
        }
        self.instructions[step].must_be_packed = true;
        self.outputs.push(Product { dtype, reducer });
    }

    fn computed_registers(&self) -> usize {
        let computed = (self.instructions.iter()).filter_map(|it| match (&it.action, it.place) {
            (Action::Apply(_), Place::Register(register)) => Some(register),
            _ => None,
        });
        computed.collect::<BTreeSet<_>>().len()
    }

    /// A register is reused after the last step that reads it, but never by that step.
    fn assign_registers(&mut self) {
        let mut last_reader: Vec<_> = (0..self.instructions.len()).collect();
        for (position, instruction) in self.instructions.iter().enumerate() {
            for &arg in &instruction.args {
                last_reader[arg] = position;
            }
        }
        let mut freed_by = vec![Vec::new(); last_reader.len()];
        let mut free = Vec::new();
        for (position, instruction) in self.instructions.iter_mut().enumerate() {
            if let Place::Register(register) = &mut instruction.place {
                *register = free.pop().unwrap_or(self.registers);
                self.registers = self.registers.max(*register + 1);
                freed_by[last_reader[position]].push(*register);
            }
            free.append(&mut freed_by[position]);
        }
    }
}

pub fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |it| it.parse().unwrap())
}
