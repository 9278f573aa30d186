//! What a body has done: its nodes, and the value of each leaf.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::hooks::op_id;
use super::key::Key;
use super::types::{Plain, Type, memory_order};
use super::watch::Watch;
use crate::cpu::stage::Error;
use crate::ops::TABLE;
use crate::python::arguments::dtype_numbered;
use crate::python::arrays::start_of;
use crate::python::runtime::plan::Leaf;

const MAX_NODES: usize = 100_000;
/// A shape is looked for among this many of the latest, and else listed again.
const RECENT_SHAPES: usize = 8;
/// The place of the shape with no axes.
pub const NO_AXES: usize = 0;
/// The ops whose results are views in NumPy.
const VIEWS: [usize; 4] = [
    op_id("view"),
    op_id("broadcast"),
    op_id("real"),
    op_id("imag"),
];

/// A node as its users see it. The shape is a place among the record's.
#[derive(Clone, Copy)]
pub struct Value {
    pub node: usize,
    pub dtype: Type,
    pub shape: usize,
}

/// As in `nonan._ir.graph`. The ranges are of the key's words.
pub struct Node {
    /// A place in the table, or beyond it among the record's foreign ops.
    pub op: usize,
    pub dtype: Type,
    pub shape: usize,
    leaves_before: usize,
    /// Among the watched, the owner of the memory that it would share in NumPy.
    shows: Option<usize>,
    pub args: Range<usize>,
    /// In numbers, which `nonan._trace.trace` reads.
    pub detail: Range<usize>,
}

#[derive(Default)]
pub struct Record {
    pub nodes: Vec<Node>,
    pub leaves: Vec<Leaf>,
    pub results: Vec<Value>,
    pub foreign_ops: Vec<Py<PyAny>>,
    /// Reshapes depend on these, so a plan serves no others in their place.
    pub pinned_lengths: HashSet<usize>,
    /// It has the nodes as they are added, and the rest once it is sealed.
    pub key: Key,
    other_dtypes: Vec<Py<PyArrayDescr>>,
    /// The shapes after the first, as ranges of the lengths.
    shapes: Vec<Range<usize>>,
    lengths: Vec<usize>,
    /// The node of each scalar, by the lineage of its user, its identity and its dtype. Sharing by
    /// value would give a new graph whenever two scalars happened to be equal.
    scalars: HashMap<(i64, usize, u8), (usize, Py<PyAny>)>,
    /// The inputs that are parts of others, by that and the selection.
    parts: HashMap<Vec<usize>, Value>,
    /// The node of each array that has parts, with the address that they were taken from.
    wholes: Vec<(usize, usize)>,
    pub watch: Watch,
}

impl Record {
    /// Lets go of what a stray value should not keep alive. Its shape and dtype can still be read.
    pub fn release(&mut self) {
        self.watch.clear();
        self.leaves.clear();
        self.scalars.clear();
    }

    /// As new, but with its memory.
    pub fn clear(&mut self) {
        self.release();
        self.nodes.clear();
        self.results.clear();
        self.foreign_ops.clear();
        self.pinned_lengths.clear();
        self.key.clear();
        self.other_dtypes.clear();
        self.parts.clear();
        self.wholes.clear();
        self.shapes.clear();
        self.lengths.clear();
    }

    #[inline]
    pub fn shape(&self, place: usize) -> &[usize] {
        let range = place.checked_sub(1).map(|it| self.shapes[it].clone());
        &self.lengths[range.unwrap_or_default()]
    }

    #[inline]
    pub fn place_of_shape(&mut self, shape: &[usize]) -> usize {
        let mut recent = (1..=self.shapes.len())
            .rev()
            .take(RECENT_SHAPES)
            .chain([NO_AXES]);
        recent
            .find(|&it| self.shape(it).iter().eq(shape))
            .unwrap_or_else(|| {
                self.shapes
                    .push(self.lengths.len()..self.lengths.len() + shape.len());
                self.lengths.extend(shape);
                self.shapes.len()
            })
    }

    #[inline]
    pub fn type_of(&mut self, descr: &Bound<'_, PyArrayDescr>) -> Type {
        Plain::of(descr).map_or_else(
            || {
                self.other_dtypes.push(descr.clone().unbind());
                Type::other(self.other_dtypes.len() - 1, descr)
            },
            Type::Plain,
        )
    }

    #[inline]
    pub fn descr<'py>(&self, py: Python<'py>, dtype: Type) -> PyResult<Bound<'py, PyArrayDescr>> {
        match dtype {
            Type::Plain(plain) => dtype_numbered(py, plain.number),
            Type::Other { place, .. } => Ok(self.other_dtypes[place as usize].bind(py).clone()),
        }
    }

    /// The number that nodes have for it.
    pub fn push_foreign_op(&mut self, op: Py<PyAny>) -> usize {
        self.foreign_ops.push(op);
        TABLE.len() + self.foreign_ops.len() - 1
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        py: Python<'_>,
        op: usize,
        (dtype, shape): (Type, usize),
        args: &[usize],
        detail: &[usize],
    ) -> PyResult<Value> {
        let node = self.nodes.len();
        if node == MAX_NODES {
            return Err(PyValueError::new_err(
                "a fused function may have at most 100,000 nodes",
            ));
        }
        let mut shows = (op == const { op_id("input") }).then_some(self.leaves.len());
        match args {
            // A broadcast takes only the shape of any other operand.
            [first, ..] if VIEWS.contains(&op) => {
                shows = self.nodes.get(*first).and_then(|it| it.shows)
            }
            _ => args.iter().for_each(|&arg| self.note_use(py, arg)),
        }
        let counts = (args.len() << 16 | detail.len()) << 8 | usize::from(dtype.code());
        self.key.push(&[op << 32 | shape, counts]);
        let first = self.key.words.len();
        self.key.push(args);
        self.key.push(detail);
        self.nodes.push(Node {
            op,
            dtype,
            shape,
            leaves_before: self.leaves.len(),
            shows,
            args: first..first + args.len(),
            detail: first + args.len()..self.key.words.len(),
        });
        Ok(Value { node, dtype, shape })
    }

    /// The detail of a leaf is the order of its axes in memory, unless that is C's.
    #[inline]
    pub fn push_input(
        &mut self,
        array: &Bound<'_, PyAny>,
        dtype: &Bound<'_, PyArrayDescr>,
        shape: &[usize],
        order: &[usize],
    ) -> PyResult<Value> {
        let form = (self.type_of(dtype), self.place_of_shape(shape));
        let value = self.push(array.py(), const { op_id("input") }, form, &[], order)?;
        self.leaves.push(Leaf::Object(array.clone().unbind()));
        Ok(value)
    }

    #[inline]
    pub fn push_array(&mut self, array: &Bound<'_, PyUntypedArray>) -> PyResult<Value> {
        self.push_input(array, &array.dtype(), array.shape(), &memory_order(array))
    }

    /// An input for what a basic `key` selects, if `whole` is one too, and a plain array.
    pub fn part_of_input(
        &mut self,
        whole: Value,
        key: &Bound<'_, PyAny>,
        numbers: &[usize],
        shape: &[usize],
    ) -> PyResult<Option<Value>> {
        let node = self
            .nodes
            .get(whole.node)
            .filter(|it| it.op == const { op_id("input") });
        let array = node.and_then(|it| self.leaves[it.leaves_before].array(key.py()));
        let is_as_recorded = |it: &&Bound<'_, PyUntypedArray>| {
            it.is_exact_instance_of::<PyUntypedArray>()
                && it.shape() == self.shape(whole.shape)
                && matches!(whole.dtype, Type::Plain(plain) if Plain::of(&it.dtype()) == Some(plain))
        };
        let Some(array) = array.filter(is_as_recorded) else {
            return Ok(None);
        };
        let name = [&[whole.node, shape.len()], shape, numbers].concat();
        if let Some(&part) = self.parts.get(&name) {
            return Ok(Some(part));
        }
        let (start, part) = (start_of(array).addr(), array.get_item(key)?);
        self.wholes.push((whole.node, start));
        let value = self.push_array(part.cast()?)?;
        self.parts.insert(name, value);
        match self.costly_owner(key.py(), whole.node) {
            Some(_) => (self.watch).hash_when_used(self.leaves.len() - 1, part.cast()?),
            None => self.nodes[value.node].shows = self.nodes[whole.node].shows,
        }
        Ok(Some(value))
    }

    /// The node of `scalar` as `user` takes it, which repeats of one op on one object share.
    #[inline]
    pub fn share_scalar(
        &mut self,
        user: i64,
        scalar: &Bound<'_, PyAny>,
        dtype: Type,
        value: Leaf,
    ) -> PyResult<usize> {
        let key = (user, scalar.as_ptr().addr(), dtype.code());
        if let Some(&(node, _)) = self.scalars.get(&key) {
            return Ok(node);
        }
        let Value { node, .. } = self.push(
            scalar.py(),
            const { op_id("scalar") },
            (dtype, NO_AXES),
            &[],
            &[],
        )?;
        self.leaves.push(value);
        // Held so that no other takes its identity.
        self.scalars.insert(key, (node, scalar.clone().unbind()));
        Ok(node)
    }

    /// That of the node's memory, if a loop over its views must not hash the whole for each.
    pub fn costly_owner(&self, py: Python<'_>, node: usize) -> Option<usize> {
        (self.nodes.get(node)?.shows).filter(|&it| self.watch.is_costly(py, it))
    }

    /// The uses of this view now read only these arrays.
    pub fn watch_view(&mut self, view: usize, arrays: &[Bound<'_, PyUntypedArray>]) {
        let owner = MAX_NODES + view; // No leaf has this number.
        self.nodes[view].shows = Some(owner);
        (arrays.iter()).for_each(|it| self.watch.hash_when_used(owner, it));
    }

    pub fn leaf_of(&self, node: &Node) -> Option<&Leaf> {
        let is_leaf = [const { op_id("input") }, const { op_id("scalar") }].contains(&node.op);
        self.leaves.get(node.leaves_before).filter(|_| is_leaf)
    }

    /// The body reads this node now, as NumPy would.
    #[inline(always)]
    pub fn note_use(&mut self, py: Python<'_>, node: usize) {
        if let Some(owner) = self.nodes.get(node).and_then(|it| it.shows) {
            self.watch.note_use(py, owner);
        }
    }

    /// Views rely on the shape of an input, and parts on memory that `resize` may have freed.
    pub fn check_inputs(&self, py: Python<'_>) -> Result<(), Error> {
        let array = |node: &Node| self.leaves[node.leaves_before].array(py);
        let is_input = |node: &&Node| node.op == const { op_id("input") };
        let is_reshaped = |node: &Node| {
            array(node).is_some_and(|it| it.shape().iter().ne(self.shape(node.shape)))
        };
        let has_moved = |&(node, start): &(usize, usize)| {
            array(&self.nodes[node]).is_some_and(|it| start_of(it).addr() != start)
        };
        if self.nodes.iter().filter(is_input).any(is_reshaped) {
            return Err(Error::Changed("shape"));
        }
        match self.wholes.iter().any(has_moved) {
            true => Err(Error::Changed("place in memory")),
            false => Ok(()),
        }
    }

    /// Completes the key. No node may be added afterwards.
    pub fn seal(&mut self, purpose: usize) {
        let (key, pinned) = (&mut self.key, &self.pinned_lengths);
        let shapes = self.shapes.iter().map(|it| &self.lengths[it.clone()]);
        // No node starts with this.
        key.push(&[
            usize::MAX - 3,
            purpose,
            self.shapes.len(),
            self.results.len(),
        ]);
        for shape in shapes.clone() {
            key.push(&[shape.len()]);
            key.push_shape(shape, |len| pinned.contains(&len));
        }
        key.words.extend(self.results.iter().map(|it| it.node));
        (key.words).extend(self.foreign_ops.iter().map(|it| it.as_ptr().addr()));
        key.push_sizes(shapes);
    }
}
