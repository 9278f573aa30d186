//! How many times over each feed is computed, which the planner needs to keep the time linear.
//!
//! A worker keeps only the last part of a feed. So the feed is computed again for each turn of a
//! loop that it does not follow, unless that loop is inside all those that it does.

use super::Stage;
use super::grid::Grid;
use super::space::Region;

/// A loop over blocks, and the dimension of the stage at hand that it moves along, if any.
type Loop = (Option<usize>, usize);

impl Stage {
    /// For each feed, and after it each of its own in the same way, a bound on one thread.
    pub fn feed_repeats(&self) -> Vec<usize> {
        let mut repeats = Vec::new();
        self.count_repeats(self.whole(), &[], &mut repeats);
        repeats
    }

    /// Whether some feed is computed more often than it is in a stage with other lengths.
    pub fn repeats_feeds_more_than(&self, other: &Self) -> bool {
        !self.feeds.is_empty()
            && (self.feed_repeats().iter().zip(other.feed_repeats())).any(|(&own, its)| own > its)
    }

    fn count_repeats(&self, region: Region, outer: &[Loop], repeats: &mut Vec<usize>) {
        let grid = Grid::new(self, region.clone());
        let block = if grid.units > 0 {
            grid.first_block()
        } else {
            region
        };
        for feed in &self.feeds {
            let own = grid.loops().map(|(along, count)| (Some(along), count));
            let as_seen_by_feed = |(along, count): Loop| {
                let followed = |it: &Option<usize>| it.is_some() && *it == along;
                (feed.follows.iter().position(followed), count)
            };
            let loops: Vec<_> = (own.chain(outer.iter().copied()))
                .filter(|&(_, count)| count > 1)
                .map(as_seen_by_feed)
                .skip_while(|(along, _)| along.is_none())
                .collect();
            let unfollowed = loops.iter().filter(|(along, _)| along.is_none());
            repeats.push(unfollowed.map(|it| it.1).fold(1, usize::saturating_mul));
            (feed.stage).count_repeats(feed.region_for(&block), &loops, repeats);
        }
    }
}
