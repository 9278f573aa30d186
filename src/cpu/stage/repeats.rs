//! How many times over each producer is computed, which the planner needs to keep the time linear.
//!
//! A worker keeps only the last part of a producer. So the producer is computed again for each turn
//! of a loop that it does not follow, unless that loop is inside all those that it does.

use super::Stage;
use super::grid::Grid;
use super::space::Region;

/// A loop over blocks, and the dimension of the stage at hand that it moves along, if any.
type BlockLoop = (Option<usize>, usize);

impl Stage {
    /// For each producer, and after it each of its own in the same way, a bound on one thread.
    pub fn producer_repeats(&self) -> Vec<usize> {
        let mut repeats = Vec::new();
        self.count_repeats(self.whole(), &[], &mut repeats);
        repeats
    }

    /// Whether some producer is computed more often than it is in a stage with other lengths.
    pub fn repeats_producers_more_than(&self, other: &Self) -> bool {
        !self.producers.is_empty()
            && (self.producer_repeats().iter().zip(other.producer_repeats()))
                .any(|(&own, its)| own > its)
    }

    fn count_repeats(&self, region: Region, outer: &[BlockLoop], repeats: &mut Vec<usize>) {
        let grid = Grid::new(self, region.clone());
        let block = if grid.units > 0 {
            grid.first_block()
        } else {
            region
        };
        for producer in &self.producers {
            let own = grid.loops().map(|(along, count)| (Some(along), count));
            let as_seen_by_producer = |(along, count): BlockLoop| {
                let followed = |it: &Option<usize>| it.is_some() && *it == along;
                (producer.follows.iter().position(followed), count)
            };
            let loops: Vec<_> = (own.chain(outer.iter().copied()))
                .filter(|&(_, count)| count > 1)
                .map(as_seen_by_producer)
                .skip_while(|(along, _)| along.is_none())
                .collect();
            let unfollowed = loops.iter().filter(|(along, _)| along.is_none());
            repeats.push(unfollowed.map(|it| it.1).fold(1, usize::saturating_mul));
            (producer.stage).count_repeats(producer.region_for(&block), &loops, repeats);
        }
    }
}
