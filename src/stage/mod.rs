//! The CPU executor of fused formulas. A stage is one pass over an index space.
//!
//! The space is cut into *blocks* that fit the second-level cache, and threads take runs of them.
//! A block is walked in *tiles* that fit the first-level cache, and the stage's program runs on one
//! tile at a time. An input may be the result of another stage, a *feed*, of which only the part
//! that a block needs is computed, so that it never exists as a whole.

mod adder;
mod cast;
mod element;
mod grid;
mod operation;
mod plain;
mod prefetch;
mod program;
mod run;
mod space;
mod total;
mod walk;
mod worker;

pub use element::Element;
pub use operation::{Operation, find_operation};
pub use program::{Output, Program, Step};
pub use run::{Binding, Host};
pub use space::{Feed, Source, Stage, Strided};
pub use total::Reduction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The host, or an operation that it supplied, knows why.
    #[error("a fused call was stopped")]
    Stopped,
    #[error("a fused call could not allocate {0} bytes of working memory")]
    OutOfMemory(usize),
    #[error("a stage of a fused call is inconsistent: {0}")]
    Inconsistent(&'static str),
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Error> {
    condition
        .then_some(())
        .ok_or(Error::Inconsistent(otherwise))
}

/// `Vec::resize` with zeros, but a failed allocation is an error.
fn resize<T: bytemuck::Pod>(vector: &mut Vec<T>, len: usize) -> Result<(), Error> {
    (vector.try_reserve_exact(len.saturating_sub(vector.len())))
        .map_err(|_| Error::OutOfMemory(len.saturating_mul(size_of::<T>())))?;
    vector.resize(len, T::zeroed());
    Ok(())
}
