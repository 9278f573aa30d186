//! The CPU executor of fused formulas. A stage is one sweep over an index space.
//!
//! The space is cut into *blocks* that fit the second-level cache, and threads take runs of them.
//! A block is walked in *tiles*, whose intermediate values fit the first-level cache, and the
//! stage's program runs on one tile at a time. An input may be the result of another stage, a
//! *fused producer*, of which only the part that a block needs is computed, so that it never exists
//! whole.

mod accumulator;
mod binding;
mod chains;
mod flat;
mod fold;
mod grid;
mod job;
mod machine;
mod pace;
mod program;
mod repeats;
mod routine;
mod run;
mod sizes;
mod space;
mod state;
mod totals;
mod worker;

pub use accumulator::Reducer;
pub use binding::{Binding, Host};
pub use fold::{BUNDLE, Fold, Total};
pub use machine::Opcode;
pub use program::{Output, Program, Step};
pub use routine::{Conversion, FactorOne, Routine};
pub(super) use run::run_tasks;
pub use sizes::Sizes;
pub use space::{Producer, Source, Stage};
pub use state::{Aggregation, Kernels, Options, State, Statistic};

/// One for each axis, or the like: so few that a small call need not allocate for them.
type Few<T> = smallvec::SmallVec<[T; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The host, or a routine that it supplied, knows why.
    #[error("a fused call was stopped")]
    Stopped,
    #[error("a fused call could not allocate {0} bytes of working memory")]
    OutOfMemory(usize),
    #[error("a value in a fused function has too many elements for any array")]
    TooLarge,
    #[error("an array changed its {0} while a fused function was using it")]
    Changed(&'static str),
    #[error("a stage of a fused call is inconsistent: {0}")]
    Inconsistent(&'static str),
    #[error(
        "by= has the code {0}, but groups={1}; a code must be less than that, or negative to leave its element out"
    )]
    NoSuchGroup(i64, usize),
}

pub(super) fn require(condition: bool, otherwise: &'static str) -> Result<(), Error> {
    condition
        .then_some(())
        .ok_or(Error::Inconsistent(otherwise))
}

/// Makes room for `len` elements in all. A failed allocation is an error.
pub(super) fn reserve<T>(vector: &mut Vec<T>, len: usize) -> Result<(), Error> {
    while vector
        .try_reserve_exact(len.saturating_sub(vector.len()))
        .is_err()
    {
        if !crate::cpu::memory::reuse::release() {
            return Err(Error::OutOfMemory(len.saturating_mul(size_of::<T>())));
        }
    }
    Ok(())
}

pub(super) fn resize<T: Copy>(vector: &mut Vec<T>, len: usize, value: T) -> Result<(), Error> {
    reserve(vector, len).map(|()| vector.resize(len, value))
}

/// Makes it `len` copies of `value`.
pub(super) fn reset<T: Copy>(vector: &mut Vec<T>, len: usize, value: T) -> Result<(), Error> {
    vector.clear();
    resize(vector, len, value)
}
