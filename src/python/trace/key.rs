//! What a plan is found by: a graph without its lengths.
//!
//! Each distinct length becomes a *symbol*, so graphs have one key if their lengths are equal in the
//! same places. That is all that a plan's results depend on. Its speed and memory depend on sizes
//! too, so a key with a large value in it also has every size, to a factor of two.

use super::types::Shape;

/// Shorter lengths stand for themselves: the planner asks whether one size is so many times another.
pub const SHORTEST_SYMBOL: usize = 4;
/// The planner treats all sizes below this alike.
pub const LARGE: usize = 1 << 15;

#[derive(Default)]
pub struct Key {
    pub words: Vec<usize>,
    /// What the symbols stand for.
    pub lengths: Shape,
    largest: usize,
}

impl Key {
    pub fn clear(&mut self) {
        self.words.clear();
        self.lengths.clear();
        self.largest = 0;
    }

    /// The reader must be able to tell how many numbers there are from what came before.
    #[inline(always)]
    pub fn push(&mut self, numbers: &[usize]) {
        for &number in numbers {
            self.words.push(number);
        }
    }

    #[inline]
    pub fn push_shape(&mut self, shape: &[usize], is_pinned: impl Fn(usize) -> bool) {
        let mut size = 1_usize;
        for &len in shape {
            size = size.saturating_mul(len);
            let word = match len < SHORTEST_SYMBOL || is_pinned(len) {
                true => len,
                false => !self.symbol(len),
            };
            self.words.push(word);
        }
        self.largest = self.largest.max(size);
    }

    #[inline]
    fn symbol(&mut self, len: usize) -> usize {
        let known = self.lengths.iter().position(|&it| it == len);
        known.unwrap_or_else(|| {
            self.lengths.push(len);
            self.lengths.len() - 1
        })
    }

    /// For what serves no other lengths.
    pub fn with_lengths(&self) -> Vec<usize> {
        [&self.words[..], &self.lengths, &[usize::MAX]].concat()
    }

    pub fn is_large(&self) -> bool {
        self.largest >= LARGE
    }

    /// Ends a key with the sizes of its shapes, if they matter.
    pub fn push_sizes<'a>(&mut self, shapes: impl Iterator<Item = &'a [usize]>) {
        if self.is_large() {
            let size = |shape: &[usize]| shape.iter().copied().fold(1, usize::saturating_mul);
            let sizes = shapes.map(size).chain(self.lengths.iter().copied());
            self.words
                .extend(sizes.map(|it| it.leading_zeros() as usize));
        }
    }
}
