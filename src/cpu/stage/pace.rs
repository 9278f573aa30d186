//! How long a worker's tiles are, and when it asks its host whether to go on.

use std::time::{Duration, Instant};

use super::Program;

const PICOSECONDS_BETWEEN_POLLS: usize = 50_000_000;
/// An external loop's tiles start at this length, and then follow the time that they take.
const FIRST_TIMED_LEN: usize = 4;
const QUICK_TILE: Duration = Duration::from_millis(2);
const SLOW_TILE: Duration = Duration::from_millis(50);

pub struct Pace {
    /// The most elements that the next tile may have.
    pub tile_len: usize,
    /// The start of this tile, if the program has an external loop.
    since: Option<Instant>,
    picoseconds_since_poll: usize,
}

impl Pace {
    pub fn new(program: &Program) -> Self {
        let since = program.has_external.then(Instant::now);
        Self {
            tile_len: since.map_or(usize::MAX, |_| FIRST_TIMED_LEN),
            since,
            picoseconds_since_poll: 0,
        }
    }

    /// Notes a finished tile, and says whether it is time to poll.
    #[inline]
    pub fn after_tile(&mut self, program: &Program, len: usize) -> bool {
        let Some(since) = &mut self.since else {
            let spent = self.picoseconds_since_poll + len * program.picoseconds;
            let is_time = spent > PICOSECONDS_BETWEEN_POLLS;
            self.picoseconds_since_poll = if is_time { 0 } else { spent };
            return is_time;
        };
        let started = std::mem::replace(since, Instant::now());
        self.tile_len = match *since - started {
            taken if taken < QUICK_TILE => (4 * len).max(self.tile_len),
            taken if taken > SLOW_TILE => len.div_ceil(4),
            _ => self.tile_len,
        };
        true
    }
}
