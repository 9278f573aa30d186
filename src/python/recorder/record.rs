//! What a body has done: its nodes, and the value of each leaf.

use std::sync::Mutex;

use foldhash::HashMap;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::key::Key;
use super::types::{Shape, Type, memory_order};
use crate::python::arrays::with_sample;
use crate::python::plan::Leaf;

const MAX_NODES: usize = 100_000;
/// The memory of a larger record is not kept for the next.
const SPARE_NODES: usize = 256;

/// As in `nonan._ir.graph`.
pub struct Node {
    pub op: Py<PyAny>,
    pub dtype: Type,
    pub shape: Shape,
    pub args: Shape,
    /// In numbers, which `nonan._fuse.trace` reads.
    pub detail: Shape,
}

#[derive(Default)]
pub struct Record {
    pub nodes: Vec<Node>,
    pub leaves: Vec<Leaf>,
    pub results: SmallVec<[(usize, Type); 2]>,
    /// The moves of the views, in order. Their nodes' details say the same.
    pub moves: Vec<Py<PyAny>>,
    /// Only views depend on these, and a plan serves no others in their place.
    pub pinned_lengths: foldhash::HashSet<usize>,
    pub key: Key,
    /// The node of each scalar, by the lineage of its user, its identity and its dtype. Sharing by
    /// value would give a new graph whenever two scalars happened to be equal.
    scalars: HashMap<(i64, usize, usize), (usize, Py<PyAny>)>,
    /// Of the first leaves, end to end, with where each ends.
    samples: Vec<u8>,
    sample_ends: Vec<usize>,
}

static SPARE: Mutex<Option<Box<Record>>> = Mutex::new(None);

impl Record {
    pub fn new() -> Box<Self> {
        let spare = SPARE.try_lock().ok().and_then(|mut spare| spare.take());
        spare.unwrap_or_default()
    }

    /// Lets go of its objects, and keeps its memory for the next record.
    pub fn recycle(mut self: Box<Self>) {
        if self.nodes.len() > SPARE_NODES {
            return;
        }
        self.nodes.clear();
        self.leaves.clear();
        self.results.clear();
        self.moves.clear();
        self.pinned_lengths.clear();
        self.scalars.clear();
        self.samples.clear();
        self.sample_ends.clear();
        if let Ok(mut spare) = SPARE.try_lock() {
            *spare = Some(self);
        }
    }

    #[inline]
    pub fn push(&mut self, node: Node) -> PyResult<usize> {
        if self.nodes.len() == MAX_NODES {
            return Err(PyValueError::new_err(
                "a fused function may have at most 100,000 nodes",
            ));
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    /// Its detail is its place among the leaves, and then its order in memory.
    #[inline]
    pub fn push_leaf(
        &mut self,
        op: Py<PyAny>,
        leaf: Leaf,
        dtype: Type,
        shape: Shape,
        mut order: Shape,
    ) -> PyResult<usize> {
        order.insert(0, self.leaves.len());
        let position = self.push(Node {
            op,
            dtype,
            shape,
            args: Shape::new(),
            detail: order,
        })?;
        self.leaves.push(leaf);
        Ok(position)
    }

    #[inline]
    pub fn push_array(
        &mut self,
        op: Py<PyAny>,
        array: &Bound<'_, PyUntypedArray>,
    ) -> PyResult<usize> {
        let order = match array.is_c_contiguous() {
            true => Shape::new(),
            false => memory_order(array.shape(), array.strides()),
        };
        let leaf = Leaf::Object(array.clone().into_any().unbind());
        self.push_leaf(
            op,
            leaf,
            Type::of(&array.dtype()),
            array.shape().into(),
            order,
        )
    }

    /// The node of `scalar` as `user` takes it, which repeats of one op on one object share.
    #[inline]
    pub fn share_scalar(
        &mut self,
        op: &Py<PyAny>,
        user: i64,
        scalar: &Bound<'_, PyAny>,
        dtype: Type,
        value: Leaf,
    ) -> PyResult<usize> {
        let key = (user, scalar.as_ptr().addr(), dtype.code());
        if let Some(&(position, _)) = self.scalars.get(&key) {
            return Ok(position);
        }
        let op = op.clone_ref(scalar.py());
        let position = self.push_leaf(op, value, dtype, Shape::new(), Shape::new())?;
        // Held so that no other takes its identity.
        self.scalars
            .insert(key, (position, scalar.clone().unbind()));
        Ok(position)
    }

    /// Copies a sample of each leaf so far: reading all would take as long as the formula does.
    pub fn watch_leaves(&mut self, py: Python<'_>) {
        for leaf in &self.leaves {
            if let Some(array) = leaf.array(py) {
                with_sample(array, |run| self.samples.extend_from_slice(run));
            }
            self.sample_ends.push(self.samples.len());
        }
    }

    /// The first watched array whose sample has changed.
    pub fn overwritten<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyUntypedArray>> {
        let mut start = 0;
        for (leaf, &end) in self.leaves.iter().zip(&self.sample_ends) {
            let mut rest = Some(&self.samples[std::mem::replace(&mut start, end)..end]);
            if let Some(array) = leaf.array(py) {
                with_sample(array, |run| rest = rest.and_then(|it| it.strip_prefix(run)));
                if rest.is_none_or(|it| !it.is_empty()) {
                    return Some(array.clone());
                }
            }
        }
        None
    }
}
