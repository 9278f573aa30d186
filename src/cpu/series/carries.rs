//! For each piece of a long block, the states of the rest of that block: of what leaves after the
//! piece, and of what entered before it. With those, the pieces can run in any order.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::defaults;
use super::kernels::{MAX_WORDS, RowKernels};
use super::windows::{Pass, Side, Vector, of_ages};
use crate::cpu::stage::Error;
use crate::lock;
use crate::math::extended::{LANES, Word};

/// The words of one state for each item, which threads fill in side by side.
#[derive(Default)]
pub(super) struct States {
    bits: Vec<AtomicU64>,
    words: usize,
}

impl States {
    fn new(items: usize, words: usize) -> Result<Self, Error> {
        let bits = defaults(items * words)?;
        Ok(Self { bits, words })
    }

    fn of(&self, item: usize) -> &[AtomicU64] {
        &self.bits[item * self.words..][..self.words]
    }

    pub fn put(&self, item: usize, state: &[Word], lane: usize) {
        for (bits, word) in self.of(item).iter().zip(state) {
            bits.store(word[lane].to_bits(), Relaxed);
        }
    }

    fn get(&self, item: usize, state: &mut [Word], lane: usize) {
        for (bits, word) in self.of(item).iter().zip(state) {
            word[lane] = f64::from_bits(bits.load(Relaxed));
        }
    }
}

/// By side.
#[derive(Default)]
pub(super) struct Carries([States; 2]);

impl Carries {
    /// For the blocks that the wanted tasks are part of. `carry` is as `in_windows` has it.
    pub fn of(
        pass: &Pass<'_>,
        kernels: RowKernels,
        is_wanted: impl Fn(usize) -> bool,
        carry: Option<&mut [f64]>,
    ) -> Result<Self, Error> {
        let (round, width, call) = (pass.round, pass.width, pass.call);
        if round.long.is_empty() {
            return Ok(Self::default());
        }
        // A chain is one long block of one series.
        let chains_of = |task: usize| {
            let chain =
                |item: usize| Some(round.pieces[item / width].block? * width + item % width);
            pass.items_of(task).filter_map(chain)
        };
        let mut wanted = vec![false; round.long.len() * width];
        for task in (0..pass.tasks()).filter(|&it| is_wanted(it)) {
            chains_of(task).for_each(|chain| wanted[chain] = true);
        }
        let chains: Vec<_> = (0..wanted.len()).filter(|&it| wanted[it]).collect();
        // In a window of one size, what enters in a block leaves in the next, piece for piece.
        let are_alike = pass.is_bounded && round.is_regular() && pass.window.halflife.is_none();
        let is_shared = |chain: usize| are_alike && wanted.get(chain + width) == Some(&true);
        let states =
            |is_used: bool| States::new(pass.items() * usize::from(is_used), kernels.words);
        let carries = Self([states(pass.is_bounded)?, states(true)?]);
        call.share_out(pass.tasks(), pass.memories, |task, memory| {
            if pass.is_bounded && chains_of(task).any(|it| wanted[it]) {
                pass.total(task, Side::Leaving, kernels, &carries.0[0], memory)?;
            }
            if chains_of(task).any(|it| wanted[it] && !is_shared(it)) {
                pass.total(task, Side::Entering, kernels, &carries.0[1], memory)?;
            }
            Ok(())
        })?;
        let carry = Mutex::new(carry);
        // The first reads totals that the second replaces.
        for side in [Side::Entering, Side::Leaving]
            .into_iter()
            .take(1 + usize::from(pass.is_bounded))
        {
            call.share_out(chains.len().div_ceil(LANES), pass.memories, |task, _| {
                let chains = &chains[task * LANES..chains.len().min((task + 1) * LANES)];
                let mut state = [[0.0; LANES]; MAX_WORDS];
                exchange(&carry, chains, &mut state[..kernels.words]);
                carries.accumulate(pass, kernels, side, chains, &is_shared, &mut state);
                exchange(&carry, chains, &mut state[..kernels.words]);
                Ok(())
            })?;
        }
        Ok(carries)
    }

    /// Puts in place of each total the state of all that the scan meets before it.
    fn accumulate(
        &self,
        pass: &Pass<'_>,
        kernels: RowKernels,
        side: Side,
        chains: &[usize],
        is_shared: &dyn Fn(usize) -> bool,
        state: &mut [Word; MAX_WORDS],
    ) {
        let (round, width, words) = (pass.round, pass.width, kernels.words);
        let chain = |&it: &usize| {
            let is_shared = side == Side::Entering && is_shared(it);
            (round.long[it / width].clone(), it % width, is_shared)
        };
        let lanes: Vec<_> = chains.iter().map(chain).collect();
        let mut total = [[0.0; LANES]; MAX_WORDS];
        for turn in 0..lanes.iter().map(|it| it.0.len()).max().unwrap_or(0) {
            let mut factor = [[[0.0; LANES]; 3]];
            total[..words].fill([0.0; LANES]);
            for (lane, (pieces, series, is_shared)) in lanes.iter().enumerate() {
                if turn >= pieces.len() {
                    continue;
                }
                let place = match side {
                    Side::Leaving => pieces.end - 1 - turn,
                    Side::Entering => pieces.start + turn,
                };
                let item = place * width + series;
                match is_shared {
                    true => self.0[0].get(item + pieces.len() * width, &mut total, lane),
                    false => self.0[side as usize].get(item, &mut total, lane),
                }
                self.0[side as usize].put(item, state, lane);
                if let Some(halflife) = pass.window.halflife {
                    let piece = &round.pieces[place];
                    let first = piece.first[side as usize];
                    let end = first + piece.counts[side as usize] as isize;
                    factor[0][0][lane] = match side {
                        Side::Leaving => halflife.age(end, first),
                        Side::Entering => halflife.age(first - 1, end - 1),
                    };
                }
            }
            let mut factors = &[][..];
            if let Some(halflife) = pass.window.halflife {
                of_ages(&mut factor, halflife.length);
                // A merge keeps the first centre, which should be the one that has not decayed.
                state[..words].swap_with_slice(&mut total[..words]);
                factors = &factor;
            }
            (kernels.merge)(&mut state[..words], &total[..words], factors);
        }
    }

    /// Fills in the lanes that are part of a long block.
    pub fn take(&self, vector: &Vector<'_>, side: Side, state: &mut [Word]) {
        for lane in (0..LANES).filter(|&it| vector.pieces[it].block.is_some()) {
            self.0[side as usize].get(vector.first_item + lane, state, lane);
        }
    }
}

/// With a carry there is just one block, so each chain is a series.
fn exchange(carry: &Mutex<Option<&mut [f64]>>, chains: &[usize], state: &mut [Word]) {
    if let Some(carry) = lock(carry).as_deref_mut() {
        for (lane, series) in chains.iter().enumerate() {
            for (number, word) in carry[series * state.len()..].iter_mut().zip(&mut *state) {
                std::mem::swap(number, &mut word[lane]);
            }
        }
    }
}
