//! The course of a window along its axis, whatever the values.
//!
//! At each *step* at most one element leaves the window, one enters it, and one result is due. The
//! steps fall into *blocks*: all that the window holds when a block begins leaves during that block,
//! and nothing else does. So a window is what has yet to leave, merged with what has entered, and
//! neither part needs a subtraction (van Herk, 1992; for a window in time, a queue of two stacks).
//!
//! A lane takes one *piece*: some whole blocks, or a part of a long one.

use std::ops::Range;

use crate::cpu::stage::{Error, reserve};

/// The most steps of a piece. The states of so many stay in the second-level cache.
pub(super) const PIECE: usize = 512;

pub(super) const LEAVES: u8 = 1;
pub(super) const ENTERS: u8 = 2;
pub(super) const EMITS: u8 = 4;
pub(super) const CUT: u8 = 8;

#[derive(Clone, Copy)]
pub enum Extent<'a> {
    /// Everything so far.
    Unbounded,
    /// So many elements before and after each.
    Count { before: usize, after: usize },
    /// The elements whose times are at most so far before and after. With no `after`, the window
    /// ends at its own element, though later ones have the same time.
    Duration {
        times: &'a [i64],
        before: u64,
        after: Option<u64>,
    },
}

#[derive(Clone, Copy)]
pub struct Halflife<'a> {
    pub length: f64,
    /// That of the element before the first, and then of each. Without them, ages are in elements.
    pub times: Option<&'a [i64]>,
}

impl Halflife<'_> {
    /// At the place `now`, of what is at `then`. Either may be beyond the ends.
    pub(super) fn age(&self, then: isize, now: isize) -> f64 {
        let Some(times) = self.times else {
            return (now - then) as f64;
        };
        let [then, now] =
            [then, now].map(|it| times[(it + 1).clamp(0, times.len() as isize - 1) as usize]);
        (now.abs_diff(then) as f64).copysign(if now < then { -1.0 } else { 1.0 })
    }
}

/// For each of `LEAVES`, `ENTERS` and `EMITS`: the next place at which it happens, or how often.
pub(super) type Moves<T> = [T; 3];

pub(super) struct Piece {
    pub first: Moves<isize>,
    pub counts: Moves<usize>,
    pub steps: usize,
    /// Where its steps are in the round's flags.
    pub flags: usize,
    /// Which of the round's long blocks it is part of.
    pub block: Option<usize>,
}

impl Piece {
    pub const NONE: Self = Self {
        first: [0; 3],
        counts: [0; 3],
        steps: 0,
        flags: 0,
        block: None,
    };
}

/// Some whole blocks. The working memory follows a round, and not the whole axis.
#[derive(Default)]
pub(super) struct Round {
    pub pieces: Vec<Piece>,
    /// The pieces of each block that has several.
    pub long: Vec<Range<usize>>,
    /// Empty if it is regular.
    pub flags: Vec<u8>,
    pub period: usize,
}

impl Round {
    /// Whether every step does all three things. A block then has `period` steps.
    pub fn is_regular(&self) -> bool {
        self.flags.is_empty()
    }

    fn push(&mut self, piece: Piece) -> Result<(), Error> {
        if self.pieces.len() == self.pieces.capacity() {
            let len = 2 * self.pieces.len() + 4;
            reserve(&mut self.pieces, len)?;
        }
        self.pieces.push(piece);
        Ok(())
    }
}

pub(super) struct Course<'a> {
    extent: Extent<'a>,
    len: usize,
    next: Moves<isize>,
    /// Whether even a short axis is to be a long block, which can take a state and give one.
    is_carried: bool,
}

impl<'a> Course<'a> {
    pub fn new(extent: Extent<'a>, len: usize, is_carried: bool) -> Self {
        let (extent, next) = match extent {
            Extent::Count { before, after: 0 } if before >= len - 1 => (Extent::Unbounded, [0; 3]),
            Extent::Count { before, after } => {
                let (before, after) = (before.min(len - 1), after.min(len - 1));
                let size = (before + after + 1) as isize;
                (
                    Extent::Count { before, after },
                    [-size, 0, -(after as isize)],
                )
            }
            _ => (extent, [0; 3]),
        };
        Self {
            extent,
            len,
            next,
            is_carried,
        }
    }

    pub fn is_bounded(&self) -> bool {
        !matches!(self.extent, Extent::Unbounded)
    }

    /// One of about so many steps, or None after the last.
    pub fn next_round(&mut self, steps: usize) -> Result<Option<Round>, Error> {
        let mut round = Round::default();
        match self.extent {
            _ if self.next[2] >= self.len as isize => return Ok(None),
            Extent::Unbounded => {
                round.period = self.len;
                self.add_steps(&mut round, self.len)?;
            }
            Extent::Count { before, after } => {
                let size = before + after + 1;
                let end = self.next[2] + steps.max(16 * size) as isize;
                let left = self.len as isize;
                round.period = size;
                while self.next[2] < end.min(left) {
                    let blocks = ((left - self.next[2]) as usize).div_ceil(size);
                    self.add_steps(&mut round, size * blocks.min(PIECE / size).max(1))?;
                }
            }
            Extent::Duration {
                times,
                before,
                after,
            } => {
                let (mut cursor, mut start) = (self.next.map(|it| it as usize), 0);
                while cursor[2] < self.len && round.flags.len() < steps {
                    let end = round.flags.len();
                    block_in_time(
                        &times[..self.len],
                        before,
                        after,
                        &mut cursor,
                        &mut round.flags,
                    )?;
                    if round.flags.len() - start > PIECE && start < end {
                        self.add_steps(&mut round, end - start)?;
                        start = end;
                    }
                }
                let rest = round.flags.len() - start;
                self.add_steps(&mut round, rest)?;
            }
        }
        Ok(Some(round))
    }

    /// The next steps, which are one block or fit in one piece.
    fn add_steps(&mut self, round: &mut Round, steps: usize) -> Result<(), Error> {
        let (parts, first) = (steps.div_ceil(PIECE), round.pieces.len());
        let block = (parts > 1 || self.is_carried).then_some(round.long.len());
        let length = if parts > 1 {
            steps.div_ceil(parts).next_multiple_of(8)
        } else {
            steps
        };
        for done in (0..steps).step_by(length) {
            let steps = length.min(steps - done);
            let flags = round.pieces.last().map_or(0, |it| it.flags + it.steps);
            let counts = [LEAVES, ENTERS, EMITS].map(|bit| match round.is_regular() {
                true => steps,
                false => (round.flags[flags..][..steps].iter().map(|it| it & bit))
                    .filter(|&it| it != 0)
                    .count(),
            });
            round.push(Piece {
                first: self.next,
                counts,
                steps,
                flags,
                block,
            })?;
            self.next = std::array::from_fn(|it| self.next[it] + counts[it] as isize);
        }
        round.long.extend(block.map(|_| first..round.pieces.len()));
        Ok(())
    }
}

/// Adds the flags of one block. The cursor has the places of the next of each move.
fn block_in_time(
    times: &[i64],
    before: u64,
    after: Option<u64>,
    cursor: &mut Moves<usize>,
    flags: &mut Vec<u8>,
) -> Result<(), Error> {
    let [mut oldest, mut next, mut due] = *cursor;
    let (cut, mut flag) = (next, CUT);
    let must_leave =
        |oldest: usize, due: usize| (oldest < due) & (times[due].abs_diff(times[oldest]) > before);
    let must_enter = |next: usize, due: usize| match after {
        None => next <= due,
        Some(after) => {
            next <= due
                || times
                    .get(next)
                    .is_some_and(|it| it.abs_diff(times[due]) <= after)
        }
    };
    loop {
        if flags.len() == flags.capacity() {
            reserve(flags, 2 * flags.len() + PIECE)?;
        }
        if due == times.len() {
            // The block's windows need what never leaves too.
            reserve(flags, flags.len() + cut - oldest)?;
            flags.extend((oldest..cut).map(|_| LEAVES));
            break;
        }
        let (leaves, enters) = (must_leave(oldest, due), must_enter(next, due));
        if leaves && oldest == cut {
            break;
        }
        (oldest, next) = (oldest + usize::from(leaves), next + usize::from(enters));
        let emits = !(must_leave(oldest, due) | must_enter(next, due));
        due += usize::from(emits);
        flags.push(
            flag | (u8::from(leaves) * LEAVES)
                | (u8::from(enters) * ENTERS)
                | (u8::from(emits) * EMITS),
        );
        flag = 0;
    }
    *cursor = [oldest, next, due];
    Ok(())
}
