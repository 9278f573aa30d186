//! Notices writes to the arguments of a body, which are read only after it has returned.
//!
//! They are compared at the end, and at each use too, since the body may undo what it wrote.

use foldhash::HashMap;
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::python::arrays::{ReadOnly, fingerprint, is_large, with_sample};
use crate::python::runtime::plan::Leaf;

type Array<'py> = Bound<'py, PyUntypedArray>;

#[derive(Default)]
pub struct Watch {
    /// Of the first leaves, end to end, with where each ends.
    samples: Vec<u8>,
    sample_ends: Vec<usize>,
    /// The arrays of the leaves that need more than a sample.
    hashes: HashMap<usize, Vec<(Py<PyUntypedArray>, u64)>>,
    /// The leaves that no sample covers, until the body has returned.
    pub read_only: Vec<ReadOnly>,
    overwritten: Option<Py<PyUntypedArray>>,
}

/// What follows `run` in `bytes`, if they start with it. Most runs are too short for `memcmp`.
#[inline(always)]
fn after<'a>(run: &[u8], bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (start, rest) = bytes.split_at_checked(run.len())?;
    if run.len() > 256 {
        return (start == run).then_some(rest);
    }
    let ((ours, our_end), (theirs, their_end)) = (start.as_chunks(), run.as_chunks());
    let differences =
        (ours.iter().zip(theirs)).map(|(a, b)| u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b));
    (differences.fold(0, |all, it| all | it) == 0 && our_end.iter().eq(their_end)).then_some(rest)
}

impl Watch {
    pub fn clear(&mut self) {
        self.samples.clear();
        self.sample_ends.clear();
        self.hashes.clear();
        self.read_only.clear();
        self.overwritten = None;
    }

    /// Copies a sample of each: reading all would take as long as the formula does.
    pub fn sample(&mut self, py: Python<'_>, leaves: &[Leaf]) {
        for leaf in leaves {
            if let Some(array) = leaf.array(py) {
                with_sample(
                    array,
                    #[inline(always)]
                    |run| self.samples.extend_from_slice(run),
                );
                self.read_only.extend(ReadOnly::unless_sampled_whole(array));
            }
            self.sample_ends.push(self.samples.len());
        }
    }

    pub fn hash(&mut self, leaf: usize, array: &Array<'_>) {
        let hashed = (array.clone().unbind(), fingerprint(array));
        self.hashes.entry(leaf).or_default().push(hashed);
    }

    pub fn is_hashed(&self, leaf: usize) -> bool {
        self.hashes.contains_key(&leaf)
    }

    #[inline]
    pub fn note_use(&mut self, py: Python<'_>, leaves: &[Leaf], leaf: usize) {
        if let Some(array) = leaves[leaf].array(py).filter(|it| !is_large(it)) {
            self.compare_sample(leaf, array);
        }
        if !self.hashes.is_empty() {
            self.compare_hashes(py, leaf);
        }
    }

    /// An array that has changed, now or at some use.
    pub fn overwritten<'py>(&mut self, py: Python<'py>, leaves: &[Leaf]) -> Option<Array<'py>> {
        for (place, leaf) in leaves.iter().enumerate() {
            leaf.array(py).inspect(|it| self.compare_sample(place, it));
            if !self.hashes.is_empty() {
                self.compare_hashes(py, place);
            }
        }
        self.overwritten.as_ref().map(|it| it.bind(py).clone())
    }

    fn compare_sample(&mut self, leaf: usize, array: &Array<'_>) {
        let Some(&end) = self.sample_ends.get(leaf) else {
            return;
        };
        let start = leaf.checked_sub(1).map_or(0, |it| self.sample_ends[it]);
        let mut rest = Some(&self.samples[start..end]);
        with_sample(
            array,
            #[inline(always)]
            |run| rest = rest.and_then(|it| after(run, it)),
        );
        if rest.is_none_or(|it| !it.is_empty()) {
            self.overwritten = Some(array.clone().unbind());
        }
    }

    #[cold]
    fn compare_hashes(&mut self, py: Python<'_>, leaf: usize) {
        let mut hashed = self.hashes.get(&leaf).into_iter().flatten();
        if let Some((array, _)) = hashed.find(|(it, hash)| fingerprint(it.bind(py)) != *hash) {
            self.overwritten = Some(array.clone_ref(py));
        }
    }
}
