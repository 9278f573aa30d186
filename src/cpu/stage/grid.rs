//! Cuts a region of a stage into blocks, and groups those into units of work.
//!
//! The simple way would be one loop over the elements in order. Three things depart from it:
//! - The space is cut into *blocks*, so that what a producer has just read is still in the cache.
//! - Threads need independent work, so blocks are grouped into *units* that share no total.
//! - Where there are few results, a sum is cut into *segments*, whose totals are merged afterwards.
//!
//! A unit is one block of the kept dimensions with one segment, a run of blocks, of the reduced
//! ones. Segments and lanes decide the order of a sum, so they depend only on the stage's whole
//! shape: not on the region, the strides or the threads.

use std::ops::Range;

use super::accumulator::{Groups, lanes_for};
use super::space::Region;
use super::{Few, Stage};

/// How one dimension is cut.
#[derive(Clone, Copy)]
struct Cut {
    dimension: usize,
    step: usize,
    count: usize,
    /// The product of the later dimensions of the same kind, kept or reduced.
    weight: usize,
}

/// Cuts so that a block has at most `limit` elements, which follow each other in order.
fn cut(
    region: &Region,
    dimensions: impl DoubleEndedIterator<Item = usize>,
    limit: usize,
) -> Few<Cut> {
    let mut weight = 1;
    let cut_one = |dimension: usize| {
        let len = region[dimension].len();
        let step = (limit / weight.max(1)).max(1);
        let cut = Cut {
            dimension,
            step,
            count: len.div_ceil(step),
            weight,
        };
        weight *= len;
        cut
    };
    dimensions.rev().map(cut_one).collect()
}

pub struct Grid {
    region: Region,
    reduced: Range<usize>,
    /// Both with the dimension that changes fastest first.
    kept_cuts: Few<Cut>,
    reduced_cuts: Few<Cut>,
    /// How many of the kept cuts change faster than the segment does.
    cuts_within_segment: usize,
    reduced_blocks: usize,
    blocks_per_segment: usize,
    lanes: usize,
    pub segments: usize,
    pub units: usize,
    /// Elements in each output.
    pub results: usize,
    /// Terms in each sum.
    pub terms: usize,
}

pub struct Unit {
    pub segment: usize,
    /// The place among the region's results of the first that this unit has a part in.
    pub first_result: usize,
    pub reduced_blocks: Range<usize>,
    pub groups: Groups,
}

impl Grid {
    /// The region must have the whole of each reduced dimension.
    pub fn new(stage: &Stage, region: Region) -> Self {
        let (reduced, sizes) = (stage.reduced.clone(), stage.program.sizes);
        let terms: usize = stage.lens[reduced.clone()].iter().product();
        let columns: usize = stage.lens[reduced.end..].iter().product();
        let (most_columns, fewest_terms) = match stage.program.has_states() {
            true => (sizes.state_columns, sizes.state_terms),
            false => (sizes.columns, 1),
        };

        let block_rows = sizes.block_len / columns.clamp(1, most_columns);
        let reduced_cuts = cut(&region, reduced.clone(), block_rows);
        let reduced_blocks: usize = reduced_cuts.iter().map(|cut| cut.count).product();
        let wanted = sizes.segment_totals / stage.result_len().max(1);
        let wanted = wanted.min(terms / fewest_terms).clamp(1, sizes.segments);
        let blocks_per_segment = reduced_blocks.div_ceil(wanted).max(1);
        let segments = reduced_blocks.div_ceil(blocks_per_segment).max(1);

        // A unit may hold several groups only if each is whole within one block.
        let block_results = match reduced_blocks <= 1 && columns <= most_columns {
            // Where no producer or total has to follow the blocks, short ones share the work
            // better.
            true if !stage.program.reduces() && stage.producers.is_empty() => {
                (stage.result_len() / 16).clamp(sizes.block_len / 4, sizes.block_len)
            }
            true => sizes.block_len / terms.max(1),
            false => volume(&region[reduced.end..]).min(most_columns),
        };
        let mut kept_cuts = cut(&region, stage.kept(), block_results);
        let kept_blocks: usize = kept_cuts.iter().map(|cut| cut.count).product();

        // Units that need the same part of a producer come together, so that it is computed once.
        let is_followed = |cut: &Cut| {
            let mut follows = stage
                .producers
                .iter()
                .flat_map(|producer| &producer.follows);
            follows.any(|&followed| followed == Some(cut.dimension))
        };
        kept_cuts.sort_by_key(is_followed);
        let cuts_within_segment = match reduced_cuts.iter().any(is_followed) {
            true => kept_cuts.partition_point(|cut| !is_followed(cut)),
            false => 0,
        };
        Self {
            results: stage.kept().map(|it| region[it].len()).product(),
            units: kept_blocks * segments,
            lanes: lanes_for(terms, columns),
            region,
            reduced,
            kept_cuts,
            reduced_cuts,
            cuts_within_segment,
            reduced_blocks,
            blocks_per_segment,
            segments,
            terms,
        }
    }

    /// Sets the kept dimensions of `block` to those of a unit.
    pub fn enter_unit(&self, mut index: usize, block: &mut Region) -> Unit {
        let (faster, slower) = self.kept_cuts.split_at(self.cuts_within_segment);
        let mut first_result = self.enter(faster, &mut index, block);
        let segment = index % self.segments;
        first_result += self.enter(slower, &mut (index / self.segments), block);

        let first = segment * self.blocks_per_segment;
        let end = self.reduced_blocks.min(first + self.blocks_per_segment);
        let mut terms_before = |index| match index < self.reduced_blocks {
            true => self.enter_reduced_block(index, block),
            false => self.terms,
        };
        let rows = terms_before(end) - terms_before(first);
        Unit {
            segment,
            first_result,
            reduced_blocks: first..end,
            groups: Groups {
                count: volume(&block[..self.reduced.start]),
                rows,
                columns: volume(&block[self.reduced.end..]),
                lanes: self.lanes,
                is_partial: self.segments > 1,
            },
        }
    }

    /// Sets the reduced dimensions of `block`, and returns the number of terms before it.
    pub fn enter_reduced_block(&self, mut index: usize, block: &mut Region) -> usize {
        self.enter(&self.reduced_cuts, &mut index, block)
    }

    /// The first block, than which none is larger. There must be a unit.
    pub fn first_block(&self) -> Region {
        let mut block = self.region.clone();
        self.enter(&self.kept_cuts, &mut 0, &mut block);
        if self.terms > 0 {
            self.enter_reduced_block(0, &mut block);
        }
        block
    }

    /// The blocks as nested loops, the innermost first: a dimension and its number of blocks. Where
    /// kept dimensions change between the runs of a reduced one, it is given as the inner loop.
    pub fn loops(&self) -> impl Iterator<Item = (usize, usize)> {
        let inner_kept = match self.blocks_per_segment {
            1 => self.cuts_within_segment,
            _ => 0,
        };
        let (inner, outer) = self.kept_cuts.split_at(inner_kept);
        let cuts = inner.iter().chain(&self.reduced_cuts).chain(outer);
        cuts.map(|cut| (cut.dimension, cut.count))
    }

    /// Takes a digit from `index` for each cut, and returns the elements before that block.
    fn enter(&self, cuts: &[Cut], index: &mut usize, block: &mut Region) -> usize {
        let mut before = 0;
        for cut in cuts {
            let (whole, skipped) = (&self.region[cut.dimension], *index % cut.count * cut.step);
            let start = whole.start + skipped;
            block[cut.dimension] = start..whole.end.min(start + cut.step);
            before += skipped * cut.weight;
            *index /= cut.count;
        }
        before
    }
}

pub fn volume(ranges: &[Range<usize>]) -> usize {
    ranges.iter().map(Range::len).product()
}
