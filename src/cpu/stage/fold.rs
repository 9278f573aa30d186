//! What a reduction is: an identity, a merge and a finish.

use bytemuck::{Pod, Zeroable};

use crate::dtype::DType;

/// Totals that are updated together: enough to hide the latency of an addition.
pub const BUNDLE: usize = 16;

/// A high word, and a low one that stays zero unless the fold has two.
pub type Total<F> = (<F as Fold>::Word, <F as Fold>::Word);

/// A reduction of real terms. Each part of a complex number is reduced by itself.
///
/// What runs for each term must be `#[inline(always)]`.
pub trait Fold: Copy + Send + Sync + 'static {
    type Term: Pod;
    type Word: Pod + Send;
    const TWO_WORDS: bool = false;

    /// The dtype of `Term`, which values are cast to, and of a finished `Word`, which is cast to theirs.
    fn dtypes(self) -> (DType, DType);

    #[inline(always)]
    fn identity(self) -> Self::Word {
        Self::Word::zeroed()
    }

    /// Merges one term into a total.
    fn add(self, total: Total<Self>, term: Self::Term) -> Total<Self>;

    fn merge(self, first: Total<Self>, second: Total<Self>) -> Total<Self>;

    fn finish(self, total: Total<Self>, terms: usize) -> Self::Word;

    /// If it is true of any term, all are folded a second time, [`Self::scaled_down`].
    #[inline(always)]
    fn risks_overflow(self, _term: Self::Term) -> bool {
        false
    }

    fn scaled_down(self, term: Self::Term) -> Self::Term {
        term
    }

    /// The result to keep, of the first and of that from terms that were scaled down.
    fn recovered(self, first: Self::Word, _scaled: Self::Word) -> Self::Word {
        first
    }
}
