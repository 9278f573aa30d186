//! Sums that are taken together, straight from the two values that all their terms come of.
//!
//! Step by step, each term is stored and read again, and memory is idle but for the first step. A
//! joint does it all in one loop, in the same lanes and so with the same bits.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::accumulator::{Accumulate, FEWEST_ROWS_IN_LANES, Groups};
use super::grid::Unit;
use super::program::Instruction;
use super::{BUNDLE, Output, Stage};
use crate::cpu::Operand;
use crate::cpu::streaming::prefetch_ahead;

pub const JOINT_SUMS: usize = 5;

/// The high and the low words of a sum's lanes.
pub type LaneWords = [[f64; BUNDLE]; 2];

const NO_SUMS: [LaneWords; JOINT_SUMS] = [[[0.0; BUNDLE]; 2]; JOINT_SUMS];

/// Adds the terms of element `i` to lane `i % BUNDLE` of each sum.
///
/// # Safety
/// Each operand must have `len` aligned elements, at least one, and be packed or have stride 0.
pub type AddJointly =
    unsafe fn([Operand; 2], len: usize, skips_nan: bool, sums: &mut [LaneWords; JOINT_SUMS]);

pub struct Joint {
    pub add: AddJointly,
    pub skips_nan: bool,
    /// The steps that it reads, which some later step must read too.
    pub operands: [usize; 2],
    /// Whether they are float64. Only then is there work enough to pay for transposing short rows.
    pub is_wide: bool,
    /// The first output to take each sum, if any does. They must be of float64, in folds that never
    /// risk an overflow, and no other output may have totals of its own.
    pub outputs: [Option<usize>; JOINT_SUMS],
}

impl Joint {
    /// Outputs to pass for its operands, so that no chain hides them.
    pub(super) fn pins(&self) -> [Output; 2] {
        (self.operands).map(|step| Output {
            step,
            reducer: None,
        })
    }

    /// Takes its pins back, renumbered, and marks the instructions that lead to them.
    pub(super) fn placed(
        mut self,
        outputs: &mut Vec<Output>,
        instructions: &mut [Instruction],
    ) -> Self {
        let pins = outputs.split_off(outputs.len() - 2);
        self.operands = [pins[0].step, pins[1].step];
        let mut pending = self.operands.to_vec();
        while let Some(position) = pending.pop() {
            if !std::mem::replace(&mut instructions[position].feeds_joint, true) {
                pending.extend(&instructions[position].args);
            }
        }
        self
    }

    /// Whether it takes this tile of a block: of long rows, or of several whole short ones.
    #[inline]
    pub(super) fn suits(&self, unit: &Unit, first: usize, len: usize) -> bool {
        let Groups {
            rows,
            columns,
            lanes,
            ..
        } = unit.groups;
        let are_short = self.is_wide && rows < FEWEST_ROWS_IN_LANES && len >= rows * BUNDLE / 2;
        let are_whole = || {
            unit.reduced_blocks.len() == 1 && [first, len].iter().all(|it| it.is_multiple_of(rows))
        };
        columns == 1 && (lanes == BUNDLE || (are_short && are_whole()))
    }

    /// # Safety
    /// As for [`AddJointly`], with a tile that suits it. The accumulators must have begun the unit,
    /// and have taken its earlier tiles.
    pub(super) unsafe fn run(
        &self,
        unit: &Unit,
        operands: [Operand; 2],
        len: usize,
        accumulators: &mut [Box<dyn Accumulate>],
    ) {
        // SAFETY: the caller's conditions.
        unsafe {
            match unit.groups.lanes {
                BUNDLE => self.run_in_lanes(operands, len, accumulators),
                _ => self.run_abreast(operands, len, unit.groups.rows, accumulators),
            }
        }
    }

    /// Each sum that is wanted, and its output.
    fn taken(&self) -> impl Iterator<Item = (usize, usize)> {
        (self.outputs.iter().enumerate()).filter_map(|(sum, output)| Some((sum, (*output)?)))
    }

    unsafe fn run_in_lanes(
        &self,
        operands: [Operand; 2],
        len: usize,
        accumulators: &mut [Box<dyn Accumulate>],
    ) {
        let (mut sums, mut done) = (NO_SUMS, 0);
        while done < len {
            let mut now = len - done;
            for (sum, output) in self.taken() {
                now = now.min(accumulators[output].lend_lanes(&mut sums[sum]));
            }
            // SAFETY: the caller's conditions.
            unsafe {
                (self.add)(
                    operands.map(|it| it.skip(done)),
                    now,
                    self.skips_nan,
                    &mut sums,
                )
            };
            for (sum, output) in self.taken() {
                accumulators[output].return_lanes(&sums[sum], now);
            }
            done += now;
        }
    }

    /// Gives each of a bundle of short groups a lane, by transposing them.
    unsafe fn run_abreast(
        &self,
        operands: [Operand; 2],
        len: usize,
        rows: usize,
        accumulators: &mut [Box<dyn Accumulate>],
    ) {
        let mut rooms = [[MaybeUninit::<[f64; BUNDLE]>::uninit(); FEWEST_ROWS_IN_LANES]; 2];
        for first in (0..len).step_by(rows * BUNDLE) {
            let count = ((len - first) / rows).min(BUNDLE);
            let mut transposed = operands;
            for (operand, room) in transposed.iter_mut().zip(&mut rooms) {
                if operand.stride == 0 {
                    continue;
                }
                let source = operand.element(first).cast::<f64>();
                for (row, bundle) in room[..rows].iter_mut().enumerate() {
                    prefetch_ahead(
                        source.wrapping_add((rows + row) * BUNDLE).cast(),
                        size_of::<[f64; BUNDLE]>(),
                    );
                    // SAFETY: the operand has `count` groups from `first` on.
                    let term = |group: usize| unsafe { source.add(group * rows + row).read() };
                    bundle.write(match count {
                        BUNDLE => std::array::from_fn(term),
                        _ => std::array::from_fn(|it| if it < count { term(it) } else { 0.0 }),
                    });
                }
                operand.start = room.as_mut_ptr().cast();
            }
            let mut sums = NO_SUMS;
            // SAFETY: each operand repeats, or has just been written.
            unsafe { (self.add)(transposed, rows * BUNDLE, self.skips_nan, &mut sums) };
            for (sum, output) in self.taken() {
                accumulators[output].take_groups(&sums[sum], count);
            }
        }
    }
}

impl Stage {
    pub fn has_joint(&self) -> bool {
        self.program.joint.is_some()
    }
}
