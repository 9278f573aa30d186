//! Joins cheap steps into *chains*, each of which the machine runs as one routine.
//!
//! A chain gives one value. A step joins it if only the chain reads that step.

use super::Step;
use super::machine::{Command, MAX_COMMANDS, MAX_SLOTS, Machine, Opcode, RESULT};
use crate::dtype::DType;

/// A step adds at most two inputs and one value in memory.
const MAX_STEPS: usize = (MAX_SLOTS - 1) / 3;

#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    /// The chain that ends at this step.
    Chain(usize),
    Others,
}

/// Steps must read only earlier ones, and outputs existing ones. The outputs are renumbered.
pub fn join(steps: Vec<Step>, outputs: &mut [&mut usize]) -> Vec<Step> {
    let (chains, ends) = find(&steps, outputs);
    let machines: Vec<_> = (chains.iter())
        .map(|chain| (chain.len() > 1).then(|| compile(&steps, chain)))
        .collect();
    let (mut joined, mut renumbered) = (Vec::new(), vec![0; steps.len()]);
    for (position, (step, machine)) in steps.into_iter().zip(machines).enumerate() {
        if ends[position].is_none_or(|end| end == position) {
            let mut step = machine.unwrap_or(step);
            step.args.iter_mut().for_each(|arg| *arg = renumbered[*arg]);
            renumbered[position] = joined.len();
            joined.push(step);
        }
    }
    for output in outputs {
        **output = renumbered[**output];
    }
    joined
}

/// For each step, those of the chain that it ends, in order; and the end of its own, if any.
fn find(steps: &[Step], outputs: &[&mut usize]) -> (Vec<Vec<usize>>, Vec<Option<usize>>) {
    let mut reads = vec![0; steps.len()];
    let mut readers = vec![Readers::None; steps.len()];
    for output in outputs {
        (reads[**output], readers[**output]) = (2, Readers::Others);
    }
    steps
        .iter()
        .flat_map(|it| &it.args)
        .for_each(|&arg| reads[arg] += 1);
    let is_real = |step: &Step| matches!(step.dtype, DType::Float32 | DType::Float64);
    // A comparison joins only with the `Where` that is its one reader, and that only with it.
    let comparison_of = |step: &Step| {
        let flags = &steps[step.args[0]];
        let fits = flags.opcode.is_some_and(Opcode::compares) && reads[step.args[0]] == 1;
        (fits && flags.args.iter().all(|&arg| steps[arg].dtype == step.dtype))
            .then_some(step.args[0])
    };
    let mut chains = vec![Vec::new(); steps.len()];
    let mut ends = vec![None; steps.len()];
    for (position, step) in steps.iter().enumerate().rev() {
        let fits = match step.opcode.filter(|_| is_real(step)) {
            Some(Opcode::Where) => comparison_of(step).is_some(),
            Some(_) => step.args.iter().all(|&arg| steps[arg].dtype == step.dtype),
            None => false,
        };
        if fits {
            let end = match readers[position] {
                Readers::Chain(end) if chains[end].len() + 2 <= MAX_STEPS => end,
                _ => position,
            };
            let comparison = (step.opcode == Some(Opcode::Where)).then(|| step.args[0]);
            for member in [Some(position), comparison].into_iter().flatten() {
                ends[member] = Some(end);
                chains[end].push(member);
            }
        }
        let reader = ends[position].map_or(Readers::Others, Readers::Chain);
        for &arg in &step.args {
            let is_only_one = [Readers::None, reader].contains(&readers[arg]);
            readers[arg] = if is_only_one { reader } else { Readers::Others };
        }
    }
    chains.iter_mut().for_each(|it| it.sort_unstable());
    (chains, ends)
}

fn compile(steps: &[Step], chain: &[usize]) -> Step {
    let args_of =
        |members: &[usize]| Vec::from_iter(members.iter().flat_map(|&it| steps[it].args.clone()));
    let mut inputs = args_of(chain);
    inputs.retain(|arg| !chain.contains(arg));
    inputs.sort_unstable();
    inputs.dedup();
    // The step whose value each slot has.
    let mut slots = inputs.clone();
    let (mut commands, mut picoseconds) = (Vec::new(), 0);
    for (index, &position) in chain.iter().enumerate() {
        let step = &steps[position];
        let slot_of = |arg: &usize| slots.iter().position(|it| it == arg).expect("stored") as u8;
        let held = (step.args.iter()).position(|arg| index > 0 && *arg == chain[index - 1]);
        let mut others = step.args.clone();
        let first = others.remove(held.unwrap_or(0));
        let command = |opcode, slot| Command {
            opcode,
            held: held.unwrap_or(0) as u8,
            slot,
            leads: false,
        };
        if held.is_none() {
            commands.push(command(Opcode::Load, slot_of(&first)));
        }
        let opcode = step.opcode.expect("a member has one");
        commands.push(command(opcode, others.first().map_or(0, slot_of)));
        commands.extend(
            others
                .get(1)
                .map(|it| command(Opcode::Operand, slot_of(it))),
        );
        let later = &chain[index + 1..];
        let reads = args_of(later)
            .iter()
            .filter(|&&arg| arg == position)
            .count();
        let is_read_next = later
            .first()
            .is_some_and(|&it| steps[it].args.contains(&position));
        if later.is_empty() {
            commands.push(command(Opcode::Finish, RESULT));
        } else if reads > usize::from(is_read_next) {
            commands.push(command(Opcode::Store, slots.len() as u8));
            slots.push(position);
        }
        picoseconds += step.routine.as_ref().map_or(0, |it| it.picoseconds()) / 2;
    }
    let mut used = [false; MAX_SLOTS + 1];
    for command in commands.iter_mut().filter(|it| it.opcode.has_operand()) {
        command.leads = !std::mem::replace(&mut used[usize::from(command.slot)], true);
    }
    let dtype = steps[chain[chain.len() - 1]].dtype;
    assert!(slots.len() <= MAX_SLOTS && commands.len() <= MAX_COMMANDS);
    let machine = Machine {
        commands,
        picoseconds,
        is_double: dtype == DType::Float64,
    };
    Step {
        routine: Some(Box::new(machine)),
        opcode: None,
        dtype,
        args: inputs,
    }
}
