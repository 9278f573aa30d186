//! Notices writes to the arguments of a body, which are read only after it has returned.
//!
//! They are compared at the end, and at each use too, since the body may undo what it wrote.

use std::ops::Range;

use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::python::arrays::{ReadOnly, bytes_of, fingerprint, is_large};
use crate::python::runtime::plan::Leaf;

type Array<'py> = Bound<'py, PyUntypedArray>;

/// What an array held.
enum Mark {
    /// Among the copies. On a small array that is quicker than a hash.
    Bytes(Range<usize>),
    Hash(u64),
    /// A view, which is hashed only once it is used.
    Unread,
}

#[derive(Default)]
pub struct Watch {
    /// In the order of their owners. An owner is a leaf, or a view that is watched by itself.
    marks: Vec<(usize, Py<PyUntypedArray>, Mark)>,
    copies: Vec<u8>,
    /// The large arguments, until the body has returned.
    pub read_only: Vec<ReadOnly>,
    overwritten: Option<Py<PyUntypedArray>>,
}

impl Watch {
    pub fn clear(&mut self) {
        self.marks.clear();
        self.copies.clear();
        self.read_only.clear();
        self.overwritten = None;
    }

    /// `nonan._trace.aliases` says which large ones need a hash.
    pub fn arguments(&mut self, py: Python<'_>, leaves: &[Leaf]) {
        for (leaf, array) in leaves.iter().enumerate() {
            let Some(array) = array.array(py) else {
                continue;
            };
            if is_large(array) {
                self.read_only.extend(ReadOnly::of(array));
            } else if let Some(bytes) = bytes_of(array) {
                let mark = Mark::Bytes(self.copies.len()..self.copies.len() + bytes.len());
                self.copies.extend_from_slice(bytes);
                self.marks.push((leaf, array.clone().unbind(), mark));
            } else {
                self.hash(leaf, array);
            }
        }
    }

    pub fn hash(&mut self, leaf: usize, array: &Array<'_>) {
        let marked = (leaf, array.clone().unbind(), Mark::Hash(fingerprint(array)));
        self.marks.insert(self.marks_of(leaf).end, marked);
    }

    pub fn hash_when_used(&mut self, owner: usize, view: &Array<'_>) {
        let marked = (owner, view.clone().unbind(), Mark::Unread);
        self.marks.insert(self.marks_of(owner).end, marked);
    }

    /// Whether a use costs enough that a view should pay only for its own elements.
    pub fn is_costly(&self, py: Python<'_>, owner: usize) -> bool {
        self.arrays(py, owner).any(|it| is_large(&it))
    }

    pub fn arrays<'py>(&self, py: Python<'py>, owner: usize) -> impl Iterator<Item = Array<'py>> {
        (self.marks[self.marks_of(owner)].iter()).map(move |it| it.1.bind(py).clone())
    }

    pub fn note_use(&mut self, py: Python<'_>, owner: usize) {
        self.compare(py, self.marks_of(owner), true);
    }

    /// An array that has changed, now or at some use.
    pub fn overwritten<'py>(&mut self, py: Python<'py>) -> Option<Array<'py>> {
        self.compare(py, 0..self.marks.len(), false);
        self.overwritten.as_ref().map(|it| it.bind(py).clone())
    }

    #[inline]
    fn marks_of(&self, owner: usize) -> Range<usize> {
        let first = self.marks.partition_point(|it| it.0 < owner);
        first
            ..first
                + self.marks[first..]
                    .iter()
                    .take_while(|it| it.0 == owner)
                    .count()
    }

    #[inline]
    fn compare(&mut self, py: Python<'_>, marks: Range<usize>, is_use: bool) {
        for (_, array, mark) in &mut self.marks[marks] {
            let is_same = match mark {
                Mark::Bytes(it) => bytes_of(array.bind(py)) == Some(&self.copies[it.clone()]),
                Mark::Hash(it) => fingerprint(array.bind(py)) == *it,
                Mark::Unread if is_use => {
                    *mark = Mark::Hash(fingerprint(array.bind(py)));
                    true
                }
                Mark::Unread => true,
            };
            if !is_same {
                self.overwritten = Some(array.clone_ref(py));
            }
        }
    }
}
