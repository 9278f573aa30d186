//! The thresholds of the executor.

#[derive(Clone, Copy, Default)]
pub struct Sizes {
    /// The widest value's share of a tile. It is less where more than two are computed at once, so
    /// that together they fit the first-level cache.
    pub(super) tile_bytes: usize,
    /// Elements in a block. A producer leaves its inputs in the second-level cache for the reader.
    pub(super) block_len: usize,
    /// The most columns that are reduced at once. Their totals stay in the cache.
    pub(super) columns: usize,
    /// The same for states, which are larger; and the fewest terms that pay for merging one.
    pub(super) state_columns: usize,
    pub(super) state_terms: usize,
    /// Segments give threads work when there are few results, at the price of a total for each.
    pub(super) segment_totals: usize,
    pub(super) segments: usize,
    /// The work that pays for one more thread, which must wake and make its own registers.
    pub(super) picoseconds_per_thread: usize,
}

impl Sizes {
    pub const TUNED: Self = Self {
        tile_bytes: 16 << 10,
        block_len: 1 << 15,
        columns: 4096,
        state_columns: 1024,
        state_terms: 1024,
        segment_totals: 1 << 15,
        segments: 1024,
        picoseconds_per_thread: 20_000_000,
    };

    /// For tests: a few hundred elements then have several tiles, blocks, segments and threads.
    pub const SHRUNK: Self = Self {
        tile_bytes: 256,
        block_len: 128,
        columns: 32,
        state_columns: 20,
        state_terms: 8,
        segment_totals: 64,
        segments: 4,
        picoseconds_per_thread: 20_000,
    };
}
