//! How long a worker's tiles are, and when it asks its host whether to go on.

use std::time::{Duration, Instant};

use super::Program;

const PICOSECONDS_BETWEEN_POLLS: usize = 50_000_000;
/// An external loop's tiles start at this length, and then follow the time that they take.
const FIRST_TIMED_LEN: usize = 4;
const QUICK_TILE: Duration = Duration::from_millis(2);
const SLOW_TILE: Duration = Duration::from_millis(50);

pub enum Pace {
    Estimated { picoseconds_since_poll: usize },
    Timed { tile_len: usize, since: Instant },
}

impl Pace {
    pub fn new(program: &Program) -> Self {
        match program.has_external {
            false => Self::Estimated {
                picoseconds_since_poll: 0,
            },
            true => Self::Timed {
                tile_len: FIRST_TIMED_LEN,
                since: Instant::now(),
            },
        }
    }

    /// The length of the next tile, which could have `len` elements.
    #[inline]
    pub fn limit(&self, len: usize) -> usize {
        match *self {
            Self::Estimated { .. } => len,
            Self::Timed { tile_len, .. } => len.min(tile_len),
        }
    }

    /// Notes a finished tile, and says whether it is time to poll.
    #[inline]
    pub fn after_tile(&mut self, program: &Program, len: usize) -> bool {
        match self {
            Self::Estimated {
                picoseconds_since_poll: spent,
            } => {
                *spent += len * program.picoseconds;
                let is_time = *spent > PICOSECONDS_BETWEEN_POLLS;
                *spent *= usize::from(!is_time);
                is_time
            }
            Self::Timed { tile_len, since } => {
                let started = std::mem::replace(since, Instant::now());
                *tile_len = match *since - started {
                    taken if taken < QUICK_TILE => (4 * len).max(*tile_len),
                    taken if taken > SLOW_TILE => len.div_ceil(4),
                    _ => *tile_len,
                };
                true
            }
        }
    }
}
