//! Keeps memory busy while a tile is computed.
//!
//! Only the first step to touch an array waits for it, and during the other steps the hardware would
//! fetch nothing. So before each step a share of the next tile is asked for: a share, because a
//! core can await only a few dozen lines at once.

use crate::cpu::streaming::prefetch;
use crate::cpu::{CACHE_LINE_BYTES, Operand};

/// More would push each other out of the first-level cache.
const MAX_STREAMS: usize = 8;

#[derive(Default)]
pub struct Prefetcher {
    /// Packed operands, from the start of the block.
    streams: Vec<Operand>,
    /// Elements of the block up to here have been asked for, and up to `limit` may be.
    cursor: usize,
    limit: usize,
    distance: usize,
    share: usize,
}

impl Prefetcher {
    /// For tiles of up to `tile_len` elements, with `steps` calls of [`Self::step`] in each.
    pub fn new(tile_len: usize, steps: usize) -> Self {
        Self {
            distance: tile_len,
            share: tile_len.div_ceil(steps.max(1)).next_multiple_of(16),
            ..Self::default()
        }
    }

    pub fn begin_block(&mut self, streams: impl Iterator<Item = Operand>) {
        self.streams.clear();
        self.streams.extend(streams.take(MAX_STREAMS));
        self.cursor = self.distance;
    }

    /// The tile ends before the block's element `end`.
    pub fn begin_tile(&mut self, end: usize) {
        self.limit = end + self.distance;
    }

    #[inline(always)]
    pub fn step(&mut self) {
        let count = self.share.min(self.limit - self.cursor);
        for stream in &self.streams {
            let (start, mut offset) = (stream.element(self.cursor), 0);
            while offset < count * stream.stride as usize {
                prefetch(start.wrapping_add(offset));
                offset += CACHE_LINE_BYTES;
            }
        }
        self.cursor += count;
    }
}
