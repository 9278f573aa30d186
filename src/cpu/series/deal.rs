//! Deals the elements of one series out to rows, by a counting sort on their codes.

use super::Call;
use super::groups::Memory;
use super::rows::{Ahead, Operands};
use super::tables::Sweep;
use crate::cpu::stage::{Error, reset, resize};
use crate::math::extended::LANES;

/// How a table holds the states of its groups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// A vector for each group, whose lanes share its elements, so that none goes unused.
    Vectors,
    /// A lane for each group, in an eighth of the memory. The largest group of a vector sets the
    /// number of its rows.
    Lanes,
}

impl Layout {
    pub fn vectors(self, groups: usize) -> usize {
        match self {
            Self::Vectors => groups,
            Self::Lanes => groups.div_ceil(LANES),
        }
    }
}

impl Memory {
    /// Adds its elements to its table, but those with the code `groups`. `ahead` is the next tile.
    pub fn deal(
        &mut self,
        Sweep { call, kernels, .. }: &Sweep<'_>,
        groups: usize,
        layout: Layout,
        ahead: &[Ahead],
    ) -> Result<(), Error> {
        let codes = &self.codes[..];
        self.runs.clear();
        let is_one_run = layout == Layout::Vectors
            && codes.len().is_multiple_of(LANES)
            && codes.first() == codes.last()
            && codes.iter().fold(0, |all, it| all | (it ^ codes[0])) == 0;
        let operands = if is_one_run {
            let run = codes.first().filter(|&&it| it as usize != groups);
            (self.runs).extend(run.map(|&it| (it, (codes.len() / LANES) as u32)));
            &self.operands
        } else {
            self.sort(call, groups, layout, ahead)?;
            &self.dealt
        };
        (kernels.add_runs)(&mut self.table, &self.runs, operands.rows(), &call.options);
        Ok(())
    }

    fn sort(
        &mut self,
        call: &Call<'_>,
        groups: usize,
        layout: Layout,
        ahead: &[Ahead],
    ) -> Result<(), Error> {
        let keys = (groups + 1).next_multiple_of(LANES);
        let starts = self.sorter.count(&self.codes, keys, ahead)?;
        let (removed, mut rows) = (std::mem::take(&mut starts[groups]), 0);
        let mut add_run = |vector: usize, len: u32| {
            if len > 0 {
                self.runs.push((vector as u32, len));
            }
            rows += len;
            (rows - len) * LANES as u32
        };
        let step = if layout == Layout::Vectors {
            for (vector, start) in starts.iter_mut().enumerate() {
                *start = add_run(vector, start.div_ceil(LANES as u32));
            }
            1
        } else {
            for (vector, starts) in starts.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                let start = add_run(vector, starts.iter().fold(0, |most, &it| most.max(it)));
                *starts = std::array::from_fn(|lane| start + lane as u32);
            }
            LANES as u32
        };
        starts[groups] = rows * LANES as u32;
        let spare = (removed * step).div_ceil(LANES as u32);
        self.dealt.resize(call, (rows + spare) as usize)?;
        self.dealt.w[..rows as usize].fill([0.0; LANES]);
        (self.sorter).scatter(&self.codes, step, &self.operands, &mut self.dealt);
        Ok(())
    }
}

/// A counting sort, which keeps the order of equal keys.
#[derive(Default)]
pub(super) struct Sorter {
    /// For each key its count, which the caller replaces by the place of its first element.
    starts: Vec<u32>,
    /// For each element its rank among those of its key, and then its place.
    places: Vec<u32>,
}

impl Sorter {
    pub fn count(
        &mut self,
        keys: &[u32],
        len: usize,
        ahead: &[Ahead],
    ) -> Result<&mut [u32], Error> {
        reset(&mut self.starts, len, 0)?;
        resize(&mut self.places, keys.len(), 0)?;
        let counts = &mut self.starts[..];
        let mut rank = |(key, rank): (&u32, &mut u32)| {
            let count = &mut counts[*key as usize];
            *rank = std::mem::replace(count, *count + 1);
        };
        let (keys, last) = keys.as_chunks::<LANES>();
        let (ranks, of_last) = self.places.as_chunks_mut::<LANES>();
        for (row, (keys, ranks)) in keys.iter().zip(ranks).enumerate() {
            ahead.iter().for_each(|it| it.fetch(row));
            keys.iter().zip(ranks).for_each(&mut rank);
        }
        last.iter().zip(of_last).for_each(rank);
        Ok(counts)
    }

    /// The elements of a key go `step` apart. It gives the place of each.
    #[inline(never)]
    pub fn scatter(
        &mut self,
        keys: &[u32],
        step: u32,
        source: &Operands,
        target: &mut Operands,
    ) -> &[u32] {
        let ([x, w, y], [to_x, to_w, to_y]) = (source.columns(), target.columns_mut());
        let (starts, to_w) = (&self.starts[..], &mut to_w[..to_x.len()]);
        for ((place, key), (x, w)) in self.places.iter_mut().zip(keys).zip(x.iter().zip(w)) {
            *place = starts[*key as usize] + *place * step;
            (to_x[*place as usize], to_w[*place as usize]) = (*x, *w);
        }
        for (place, y) in self.places.iter().zip(y) {
            to_y[*place as usize] = *y;
        }
        &self.places
    }
}
