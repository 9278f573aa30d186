//! Running totals, with their words apart so that loops over them vectorise.

use bytemuck::Zeroable;

use super::{Error, Fold, Total, reset};

pub struct Totals<F: Fold> {
    high: Vec<F::Word>,
    /// Empty unless the fold has two words.
    low: Vec<F::Word>,
}

impl<F: Fold> Totals<F> {
    pub fn new() -> Self {
        Self {
            high: Vec::new(),
            low: Vec::new(),
        }
    }

    /// Makes it `len` totals of nothing.
    pub fn reset(&mut self, fold: F, len: usize) -> Result<(), Error> {
        if F::TWO_WORDS {
            reset(&mut self.low, len, Zeroable::zeroed())?;
        }
        reset(&mut self.high, len, fold.identity())
    }

    #[inline(always)]
    pub fn words(&mut self) -> Words<'_, F> {
        Words {
            high: &mut self.high,
            low: &mut self.low,
        }
    }

    /// Overwrites the totals from `start` on.
    pub fn copy_from(&mut self, start: usize, source: &Self) {
        let target = self.words().into_slice(start, source.high.len());
        target.high.copy_from_slice(&source.high);
        target.low.copy_from_slice(&source.low);
    }
}

/// Some totals.
pub struct Words<'a, F: Fold> {
    pub high: &'a mut [F::Word],
    pub low: &'a mut [F::Word],
}

impl<'a, F: Fold> Words<'a, F> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Total<F> {
        match F::TWO_WORDS {
            true => (self.high[index], self.low[index]),
            false => (self.high[index], Zeroable::zeroed()),
        }
    }

    #[inline(always)]
    pub fn set(&mut self, index: usize, (high, low): Total<F>) {
        self.high[index] = high;
        if F::TWO_WORDS {
            self.low[index] = low;
        }
    }

    #[inline(always)]
    pub fn into_slice(self, start: usize, len: usize) -> Self {
        Self {
            high: &mut self.high[start..][..len],
            low: match F::TWO_WORDS {
                true => &mut self.low[start..][..len],
                false => &mut [],
            },
        }
    }

    #[inline(always)]
    pub fn slice(&mut self, start: usize, len: usize) -> Words<'_, F> {
        let (high, low) = (&mut *self.high, &mut *self.low);
        Words { high, low }.into_slice(start, len)
    }

    /// Merges `len` totals from `from` on into the first `len`.
    #[inline(always)]
    pub fn merge_down(&mut self, fold: F, from: usize, len: usize) {
        let (high, later_high) = self.high.split_at_mut(from);
        let (low, later_low) = self.low.split_at_mut(from * usize::from(F::TWO_WORDS));
        let mut first = Words::<F> { high, low }.into_slice(0, len);
        let (high, low) = (later_high, later_low);
        let second = Words::<F> { high, low }.into_slice(0, len);
        for i in 0..len {
            first.set(i, fold.merge(first.get(i), second.get(i)));
        }
    }
}
