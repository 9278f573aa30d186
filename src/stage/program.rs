//! A straight line of steps, each with the place where it leaves its tile.

use super::operation::{MOVE_PICOSECONDS, Operation, find_operation};
use super::total::{Reduction, term_type};
use super::{Element, Error, require};

/// The widest value's share of a tile. Less costs more in calls; more cannot be prefetched in time.
const TILE_BYTES: usize = 2048;
/// Tiles shrink to keep one thread's registers within this.
const REGISTER_FILE_BYTES: usize = 256 << 10;
const SHORTEST_TILE: usize = 16;

/// A value of `element`: `operation` on earlier steps, or without one the stage's next input.
pub struct Step {
    pub operation: Option<Box<dyn Operation>>,
    pub element: Element,
    pub args: Vec<usize>,
}

/// A step, stored or reduced.
#[derive(Clone, Copy)]
pub struct Output {
    pub step: usize,
    pub reduction: Option<Reduction>,
}

pub(super) enum Action {
    Load { input: usize },
    Apply(Box<dyn Operation>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Register(usize),
    Output(usize),
}

pub(super) struct Instruction {
    pub action: Action,
    pub args: Vec<usize>,
    pub size: usize,
    pub place: Place,
    /// The outputs that add this value up.
    pub sums: Vec<usize>,
}

pub struct Program {
    pub(super) instructions: Vec<Instruction>,
    pub(super) inputs: Vec<Element>,
    pub(super) outputs: Vec<(Element, Option<Reduction>)>,
    pub(super) registers: usize,
    pub(super) widest: usize,
    pub(super) tile_len: usize,
    pub(super) picoseconds: usize,
}

impl Program {
    /// Each operation must have been made for the types of its step and arguments. Either all the
    /// outputs are reduced, or none.
    pub fn new(steps: Vec<Step>, outputs: &[Output]) -> Result<Self, Error> {
        let mut program = Self {
            instructions: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            registers: 0,
            widest: 1,
            tile_len: 0,
            picoseconds: 0,
        };
        let elements: Vec<_> = steps.iter().map(|step| step.element).collect();
        for step in steps {
            program.push(step)?;
        }
        for output in outputs {
            let element = elements.get(output.step);
            program.add_output(
                *output,
                *element.ok_or(Error::Inconsistent("no such step"))?,
            )?;
        }
        let alike = |output: &Output| output.reduction.is_some() == program.reduces();
        require(outputs.iter().all(alike), "stored and reduced outputs")?;
        program.assign_registers();
        let register_bytes = TILE_BYTES.min(REGISTER_FILE_BYTES / program.registers.max(1));
        program.tile_len = 1 << (register_bytes / program.widest).max(SHORTEST_TILE).ilog2();
        Ok(program)
    }

    pub(super) fn reduces(&self) -> bool {
        matches!(self.outputs.first(), Some((_, Some(_))))
    }

    /// How many times a tile is gone through: once for each operation, and for each sum.
    pub(super) fn passes(&self) -> usize {
        let passes = |it: &Instruction| usize::from(!it.args.is_empty()) + it.sums.len();
        self.instructions.iter().map(passes).sum()
    }

    fn push(&mut self, step: Step) -> Result<usize, Error> {
        let position = self.instructions.len();
        require(step.args.iter().all(|&arg| arg < position), "a later step")?;
        self.widest = self.widest.max(step.element.size());
        self.picoseconds += (step.operation.as_ref()).map_or(0, |it| it.picoseconds());
        let input = self.inputs.len();
        if step.operation.is_none() {
            self.inputs.push(step.element);
        }
        self.instructions.push(Instruction {
            action: step.operation.map_or(Action::Load { input }, Action::Apply),
            args: step.args,
            size: step.element.size(),
            place: Place::Register(0),
            sums: Vec::new(),
        });
        Ok(position)
    }

    fn push_cast(&mut self, arg: usize, from: Element, to: Element) -> Result<usize, Error> {
        let cast =
            find_operation("cast", &[from], to).ok_or(Error::Inconsistent("no such cast"))?;
        self.push(Step {
            operation: Some(cast),
            element: to,
            args: vec![arg],
        })
    }

    fn add_output(&mut self, output: Output, element: Element) -> Result<(), Error> {
        let (index, mut step) = (self.outputs.len(), output.step);
        self.outputs.push((element, output.reduction));
        if output.reduction.is_some() {
            if term_type(element) != element {
                step = self.push_cast(step, element, term_type(element))?;
            }
            self.instructions[step].sums.push(index);
            self.picoseconds += MOVE_PICOSECONDS;
        } else {
            let Instruction { action, place, .. } = &self.instructions[step];
            if matches!(action, Action::Load { .. }) || matches!(place, Place::Output(_)) {
                step = self.push_cast(step, element, element)?;
            }
            self.instructions[step].place = Place::Output(index);
        }
        Ok(())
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
