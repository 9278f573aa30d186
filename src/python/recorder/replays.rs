//! nonan's own formulas do the same to any arrays of one layout, and so are traced only once.

use std::sync::Arc;

use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyTuple};
use smallvec::SmallVec;

use super::gil_cell::GilCell;
use super::key::Key;
use super::plans::Cache;
use super::shortcuts::axes_named;
use super::trace::TraceBase;
use super::types::{Plain, Shape, broadcast, memory_order};
use crate::python::plan::{CpuPlan, Leaf};

/// A call is a tuple of a recipe, `axis` and `keepdims`, and then the operands.
pub const SETTINGS: usize = 3;

/// A call, but for its arrays.
struct Replay {
    plan: Py<CpuPlan>,
    scalars: Vec<Leaf>,
    result: Py<PyArrayDescr>,
    /// Held so that no other takes its identity.
    _recipe: Py<PyAny>,
}

#[derive(Default)]
#[pyclass(frozen, module = "nonan._nonan")]
pub struct Replays(GilCell<Cache<Arc<Replay>>>);

/// The dtype, the shape and the order of an operand.
type Layout = (Plain, Shape, Shape);

fn layout_of_array(operand: &Bound<'_, PyAny>) -> Option<Layout> {
    let array = operand.cast_exact::<PyUntypedArray>().ok()?;
    let dtype = Plain::of(&array.dtype())?;
    Some((dtype, Shape::from_slice(array.shape()), memory_order(array)))
}

/// None for anything but plain axes, and operands that have a layout.
pub fn key_of(
    call: &Bound<'_, PyTuple>,
    mut layout_of: impl FnMut(&Bound<'_, PyAny>) -> Option<Layout>,
) -> Option<Key> {
    let mut items = call.iter_borrowed();
    let (recipe, axis, keepdims) = (items.next()?, items.next()?, items.next()?);
    let (keepdims, mut whole) = (keepdims.cast::<PyBool>().ok()?.is_true(), Shape::new());
    let mut key = Key::default();
    key.words.reserve(32);
    key.push(&[recipe.as_ptr().addr(), keepdims.into(), items.len()]);
    for item in items {
        let (dtype, shape, order) = layout_of(&item)?;
        key.push(&[dtype.number as usize, shape.len(), order.len()]);
        key.push_shape(&shape, |_| false);
        key.push(&order);
        broadcast(&mut whole, &shape)?;
    }
    key.push_shape(&whole, |_| false);
    // Only a trace knows the sizes on which the plan for large arrays depends.
    key.push(&[key.is_large().into()]);
    if key.is_large() {
        key.words.extend(&key.lengths);
    }
    key.push(&axes_named(Some(axis), whole.len())?);
    Some(key)
}

#[pymethods]
impl Replays {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// The trace must be of this call, and have been computed.
    fn keep(&self, call: &Bound<'_, PyTuple>, trace: &TraceBase) -> PyResult<()> {
        let py = call.py();
        let record = &trace.sealed(py)?.record;
        if let Some(plan) = &*trace.plan.read(py)?
            && let [result] = record.results[..]
            && let Some(key) =
                key_of(call, layout_of_array).filter(|it| it.lengths == record.key.lengths)
        {
            let scalars = record.leaves.iter().skip(call.len() - SETTINGS);
            let replay = Replay {
                plan: plan.clone_ref(py),
                scalars: scalars.map(|it| it.clone_ref(py)).collect(),
                result: record.descr(py, result.dtype)?.unbind(),
                _recipe: call.get_item(0)?.unbind(),
            };
            let _forgotten = self.0.write(py)?.insert(&key.words, Arc::new(replay));
        }
        Ok(())
    }

    /// The result, if such a call has been kept.
    #[pyo3(signature = (call, /))]
    fn run<'py>(&self, call: &Bound<'py, PyTuple>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = call.py();
        let kept = |key: Key| Some((Arc::clone(self.0.read(py).ok()?.get(&key.words)?), key));
        let Some((replay, key)) = key_of(call, layout_of_array).and_then(kept) else {
            return Ok(None);
        };
        let mut leaves = SmallVec::<[_; 4]>::new();
        leaves.extend((call.iter().skip(SETTINGS)).map(|it| Leaf::Object(it.unbind())));
        leaves.extend(replay.scalars.iter().map(|it| it.clone_ref(py)));
        let dtype = |_| Ok(replay.result.bind(py).clone());
        let results = replay.plan.get().run(py, &leaves, &key.lengths, &dtype)?;
        Ok(results.and_then(|mut it| it.pop()))
    }
}
