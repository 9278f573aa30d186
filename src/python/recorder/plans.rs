//! The caches of CPU plans: by a record's key, and for nonan's own formulas by their operands.

use std::sync::Arc;

use foldhash::HashMap;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList, PyTuple};
use smallvec::SmallVec;

use super::key::Key;
use super::record::Record;
use super::shortcuts::axes_named;
use super::trace::TraceBase;
use super::types::{Plain, Shape, Type, broadcast, memory_order};
use crate::python::exit;
use crate::python::plan::{CpuPlan, Leaf};

const MAX_ENTRIES: usize = 256;
/// A plan takes memory in proportion to its key. This is room for a few of the largest.
const MAX_WORDS: usize = 2 << 20;

/// It starts again when it is full, which is seldom, since one entry serves many shapes.
struct Cache<T> {
    entries: HashMap<Box<[usize]>, T>,
    words: usize,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            entries: HashMap::default(),
            words: 0,
        }
    }
}

impl<T> Cache<T> {
    /// Returns what it no longer holds, to be dropped once nothing is borrowed.
    fn insert(&mut self, key: &[usize], value: T) -> impl Sized + use<T> {
        let is_full = self.entries.len() >= MAX_ENTRIES || self.words + key.len() > MAX_WORDS;
        let forgotten = is_full.then(|| std::mem::take(self));
        self.words += key.len();
        (forgotten, self.entries.insert(key.into(), value))
    }
}

#[derive(Default)]
#[pyclass(module = "nonan._nonan")]
pub struct Plans(Cache<Py<CpuPlan>>);

#[pymethods]
impl Plans {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __len__(&self) -> usize {
        self.0.entries.len()
    }

    /// The plan must have been made from the graph of this sealed trace.
    fn keep(plans: &Bound<'_, Self>, trace: &TraceBase, plan: Py<CpuPlan>) -> PyResult<()> {
        let _forgotten = plans
            .try_borrow_mut()?
            .0
            .insert(&trace.sealed()?.key.words, plan);
        Ok(())
    }

    /// The results of a sealed trace, by this plan or else a kept one. None if that does not suit.
    #[pyo3(signature = (trace, plan=None, /))]
    fn run<'py>(
        plans: &Bound<'py, Self>,
        trace: &Bound<'py, TraceBase>,
        plan: Option<Py<CpuPlan>>,
    ) -> PyResult<Option<Bound<'py, PyList>>> {
        let (py, own) = (trace.py(), trace.try_borrow()?);
        let record = own.sealed()?;
        let kept = plans.try_borrow()?;
        let kept_plan = || Some(kept.0.entries.get(&record.key.words[..])?.clone_ref(py));
        let Some(plan) = plan.or_else(kept_plan).filter(|_| !own.on_gpu) else {
            return Ok(None);
        };
        drop(kept);
        let dtype = |result: usize| record.results[result].1.descr(py);
        let results = plan
            .get()
            .run(py, &record.leaves, &record.key.lengths, dtype)?;
        drop(own);
        trace.try_borrow_mut()?.plan = Some(plan);
        let as_list = |it| exit::without_collection(py, || PyList::new(py, it));
        results.map(as_list).transpose()
    }
}

/// A call of one of nonan's own formulas, but for its arrays.
struct Replay {
    plan: Py<CpuPlan>,
    scalars: Vec<Leaf>,
    result: Type,
    /// Held so that no other takes its identity.
    _recipe: Py<PyAny>,
}

/// A recipe does the same to any arrays of the same dtypes and layout, and so need not be traced.
#[derive(Default)]
#[pyclass(module = "nonan._nonan")]
pub struct Replays(Cache<Arc<Replay>>);

/// None for anything but plain arrays and axes. A call is a recipe, `axis`, `keepdims` and arrays.
fn describe(key: &mut Key, call: &Bound<'_, PyTuple>) -> Option<()> {
    let mut items = call.iter_borrowed();
    let (recipe, axis, keepdims) = (items.next()?, items.next()?, items.next()?);
    let (keepdims, mut whole) = (keepdims.cast::<PyBool>().ok()?.is_true(), Shape::new());
    key.clear();
    key.push(&[recipe.as_ptr().addr(), keepdims.into(), items.len()]);
    for item in items {
        let array = item.cast_exact::<PyUntypedArray>().ok()?;
        let order = match array.is_c_contiguous() {
            true => Shape::new(),
            false => memory_order(array.shape(), array.strides()),
        };
        key.push(&[
            Plain::of(&array.dtype())?.number as usize,
            array.ndim(),
            order.len(),
        ]);
        key.push_shape(array.shape(), |_| false);
        key.push(&order);
        broadcast(&mut whole, array.shape())?;
    }
    key.push_shape(&whole, |_| false);
    // Only a trace knows the sizes on which the plan for large arrays depends.
    if key.is_large() {
        key.words.extend(&key.lengths);
    }
    key.push(&axes_named(&axis, whole.len())?);
    key.push(&[key.is_large().into()]);
    Some(())
}

#[pymethods]
impl Replays {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// The trace must be of this call, and have been computed.
    fn keep(
        replays: &Bound<'_, Self>,
        call: &Bound<'_, PyTuple>,
        trace: &TraceBase,
    ) -> PyResult<()> {
        let (py, record, mut key) = (call.py(), trace.sealed()?, Key::default());
        if let Some(plan) = &trace.plan
            && let [(_, result)] = &record.results[..]
            && describe(&mut key, call).is_some()
            && key.lengths == record.key.lengths
        {
            let scalars = record.leaves.iter().skip(call.len() - 3);
            let replay = Replay {
                plan: plan.clone_ref(py),
                scalars: scalars.map(|it| it.clone_ref(py)).collect(),
                result: result.clone_ref(py),
                _recipe: call.get_item(0)?.unbind(),
            };
            let _forgotten = replays
                .try_borrow_mut()?
                .0
                .insert(&key.words, Arc::new(replay));
        }
        Ok(())
    }

    /// The result, if such a call has been kept.
    fn run<'py>(
        replays: &Bound<'py, Self>,
        call: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, mut record) = (call.py(), Record::new());
        let (key, mut result) = (&mut record.key, None);
        let known = |key: &Key| {
            replays
                .try_borrow()
                .ok()?
                .0
                .entries
                .get(&key.words[..])
                .cloned()
        };
        if let Some(replay) = describe(key, call).and_then(|()| known(key)) {
            let arrays = call.iter().skip(3).map(|it| Leaf::Object(it.unbind()));
            let scalars = replay.scalars.iter().map(|it| it.clone_ref(py));
            let leaves: SmallVec<[_; 4]> = arrays.chain(scalars).collect();
            let results =
                (replay.plan.get()).run(py, &leaves, &key.lengths, |_| replay.result.descr(py))?;
            result = results.and_then(|mut it| it.pop());
        }
        record.recycle();
        Ok(result)
    }
}
