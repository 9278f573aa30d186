//! A straight line of steps, each with the place where it leaves its tile.

use std::collections::BTreeSet;
use std::ops::Range;

use super::accumulator::Accumulate;
use super::routine::MOVE_PICOSECONDS;
use super::{Conversion, Error, Opcode, Reducer, Routine, Sizes, chains, require};
use crate::cpu::memory::cast;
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

/// A step that is stored, or the steps that a reducer takes.
pub struct Output {
    pub steps: Vec<usize>,
    pub reducer: Option<Reducer>,
}

pub(super) struct Reduction {
    reducer: Reducer,
    pub operands: Vec<usize>,
    pub outputs: Range<usize>,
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
    /// Those whose last operand this is.
    pub reductions: Vec<usize>,
}

#[derive(Default)]
pub struct Program {
    pub(super) instructions: Vec<Instruction>,
    pub(super) inputs: Vec<DType>,
    pub(super) outputs: Vec<DType>,
    pub(super) reductions: Vec<Reduction>,
    pub(super) registers: usize,
    pub(super) widest: usize,
    pub(super) tile_len: usize,
    pub(super) picoseconds: usize,
    pub(super) has_external: bool,
    /// Whether it is one known routine from the inputs to the output, with no value in between.
    pub(super) is_direct: bool,
    /// The ops and reductions that each element goes through.
    pub(super) evaluations: usize,
    pub(super) sizes: Sizes,
}

impl Program {
    /// Each routine and reducer must have been made for the types of its step and arguments. Either
    /// all the outputs are reduced, or none.
    pub fn new(steps: Vec<Step>, mut outputs: Vec<Output>, sizes: Sizes) -> Result<Self, Error> {
        let mut program = Self {
            widest: 1,
            evaluations: steps.iter().filter(|it| it.routine.is_some()).count() + outputs.len(),
            sizes,
            ..Self::default()
        };
        let looks_back = |(position, step): (_, &Step)| step.args.iter().all(|&arg| arg < position);
        require(steps.iter().enumerate().all(looks_back), "a later step")?;
        let reduces = outputs.iter().any(|it| it.reducer.is_some());
        let fits = |it: &Output| {
            let operands = it.reducer.as_ref().map(|reducer| reducer.operands.len());
            operands.is_some() == reduces && it.steps.len() == operands.unwrap_or(1)
        };
        require(outputs.iter().all(fits), "outputs of another kind")?;
        let mut read = Vec::from_iter(outputs.iter_mut().flat_map(|it| &mut it.steps));
        require(read.iter().all(|it| **it < steps.len()), "no such step")?;
        for step in chains::join(steps, &mut read) {
            program.push(step);
        }
        for Output { steps, reducer } in outputs {
            match reducer {
                Some(reducer) => program.add_reduction(steps, reducer),
                None => program.add_stored(steps[0]),
            }
        }
        program.assign_registers();
        if let [loads @ .., last] = &program.instructions[..] {
            let is_plain_load =
                |it: &Instruction| matches!(it.action, Action::Load { .. }) && !it.must_be_packed;
            program.is_direct = last.place == Place::Output(0)
                && loads.iter().all(is_plain_load)
                && !program.has_external;
        }
        let computed = 2 * sizes.tile_bytes / program.computed_registers().max(2);
        let register_bytes = (computed.max(sizes.tile_bytes / 8))
            .min(REGISTER_FILE_BYTES / program.registers.max(1));
        program.tile_len = 1 << (register_bytes / program.widest).max(SHORTEST_TILE).ilog2();
        Ok(program)
    }

    pub(super) fn reduces(&self) -> bool {
        !self.reductions.is_empty()
    }

    pub(super) fn has_states(&self) -> bool {
        self.reductions.iter().any(|it| it.reducer.has_states)
    }

    /// A new one for each reduction.
    pub(super) fn accumulators(&self) -> impl Iterator<Item = Box<dyn Accumulate>> {
        self.reductions.iter().map(|it| (it.reducer.start)())
    }

    fn push(&mut self, step: Step) -> usize {
        let position = self.instructions.len();
        self.widest = self.widest.max(step.dtype.size());
        let action = match step.routine {
            Some(routine) => {
                self.picoseconds += routine.picoseconds();
                self.has_external |= routine.is_external();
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

    fn add_stored(&mut self, mut step: usize) {
        let Instruction {
            ref action,
            place,
            dtype,
            ..
        } = self.instructions[step];
        if matches!(action, Action::Load { .. }) || matches!(place, Place::Output(_)) {
            step = self.push_cast(step, dtype);
        }
        self.instructions[step].place = Place::Output(self.outputs.len());
        self.instructions[step].must_be_packed = true;
        self.outputs.push(dtype);
    }

    fn add_reduction(&mut self, mut operands: Vec<usize>, reducer: Reducer) {
        for (step, &dtype) in operands.iter_mut().zip(&reducer.operands) {
            if self.instructions[*step].dtype != dtype {
                *step = self.push_cast(*step, dtype);
            }
            self.instructions[*step].must_be_packed |= !reducer.has_states;
        }
        let last = operands.iter().copied().max().unwrap_or(0);
        self.instructions[last]
            .reductions
            .push(self.reductions.len());
        self.picoseconds += MOVE_PICOSECONDS * if reducer.has_states { 3 } else { 1 };
        let first = self.outputs.len();
        self.outputs.extend(&reducer.results);
        self.reductions.push(Reduction {
            reducer,
            operands,
            outputs: first..self.outputs.len(),
        });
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
            let reduced =
                (instruction.reductions.iter()).flat_map(|&it| &self.reductions[it].operands);
            for &arg in instruction.args.iter().chain(reduced) {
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
