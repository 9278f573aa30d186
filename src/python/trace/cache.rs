//! The one cache, of executables and of all else that is worked out from a graph.
//!
//! It has two generations. When the young one has half the room, the old one is dropped and the
//! young one takes its place. What is found in the old one becomes young again.

use std::sync::Arc;

use foldhash::HashMap;
use numpy::PyArrayDescr;
use pyo3::prelude::*;

use super::gil_cell::GilCell;
use super::record::Record;
use super::state::TraceBase;
use super::types::{Plain, Shape};
use crate::python::runtime::plan::{CpuPlan, Leaf, Results};

const MAX_BYTES: usize = 32 << 20;
const BYTES_OF_AN_ENTRY: usize = 256;

/// The first word of the keys that are no trace's.
pub const CALL: usize = usize::MAX;
pub const NODE: usize = usize::MAX - 1;
const DERIVED: usize = usize::MAX - 2;

/// A call on arrays, with all that it needs but those arrays.
pub struct KnownCall {
    pub plan: Py<CpuPlan>,
    pub later_leaves: Vec<Leaf>,
    /// None if they are the call's own.
    pub lengths: Option<Shape>,
    pub results: Vec<Py<PyArrayDescr>>,
}

/// What a statistic records of traced values.
pub struct KnownNode {
    pub op: Py<PyAny>,
    pub dtype: Plain,
    pub keeps_shape: bool,
}

pub enum Entry {
    Object(Py<PyAny>),
    Call(KnownCall),
    Node(KnownNode),
}

struct Kept {
    entry: Arc<Entry>,
    bytes: usize,
    /// Objects whose identities are in the key, held so that no others take those.
    _named: Vec<Py<PyAny>>,
}

#[derive(Default)]
struct Generation {
    entries: HashMap<Box<[usize]>, Kept>,
    bytes: usize,
}

static CACHE: GilCell<Option<[Generation; 2]>> = GilCell::new(None);

#[inline]
pub fn get(py: Python<'_>, key: &[usize]) -> PyResult<Option<Arc<Entry>>> {
    let cache = CACHE.read(py)?;
    if let Some(kept) = cache.as_ref().and_then(|it| it[0].entries.get(key)) {
        return Ok(Some(Arc::clone(&kept.entry)));
    }
    drop(cache);
    let old = CACHE
        .write(py)?
        .as_mut()
        .and_then(|[_, old]| (old.entries.remove(key)).inspect(|it| old.bytes -= it.bytes));
    let entry = old.as_ref().map(|it| Arc::clone(&it.entry));
    old.map_or(Ok(()), |it| put(py, key, it)).map(|()| entry)
}

pub fn keep(
    py: Python<'_>,
    key: &[usize],
    entry: Entry,
    bytes: usize,
    named: Vec<Py<PyAny>>,
) -> PyResult<()> {
    let kept = Kept {
        entry: Arc::new(entry),
        bytes: bytes + size_of_val(key) + BYTES_OF_AN_ENTRY,
        _named: named,
    };
    put(py, key, kept)
}

fn put(py: Python<'_>, key: &[usize], kept: Kept) -> PyResult<()> {
    let mut cache = CACHE.write(py)?;
    let [young, old] = cache.get_or_insert_default();
    let is_full = young.bytes + kept.bytes > MAX_BYTES / 2;
    let dropped = is_full.then(|| std::mem::replace(old, std::mem::take(young)));
    young.bytes += kept.bytes;
    let replaced = young.entries.insert(key.into(), kept);
    young.bytes -= replaced.as_ref().map_or(0, |it| it.bytes);
    // Dropping an object may run Python code, which may come here.
    drop((cache, dropped, replaced));
    Ok(())
}

fn object(py: Python<'_>, key: &[usize]) -> PyResult<Option<Py<PyAny>>> {
    Ok(get(py, key)?.and_then(|it| match &*it {
        Entry::Object(object) => Some(object.clone_ref(py)),
        _ => None,
    }))
}

/// What was kept for a sealed record: for any lengths, or else for its own.
#[inline]
fn kept_for(py: Python<'_>, Record { key, .. }: &Record) -> PyResult<Option<Py<PyAny>>> {
    match object(py, &key.words)? {
        None => object(py, &key.with_lengths()),
        found => Ok(found),
    }
}

/// The results of a sealed trace, by this plan or else a kept one. None if that does not suit.
#[inline]
pub fn compute<'py>(
    py: Python<'py>,
    trace: &TraceBase,
    plan: Option<Py<PyAny>>,
) -> PyResult<Option<Results<'py>>> {
    let state = trace.sealed(py)?;
    let record @ Record { key, leaves, .. } = &state.record;
    let plan = plan.map_or_else(|| kept_for(py, record), |it| Ok(Some(it)))?;
    let Some(Ok(plan)) = plan.map(|it| it.into_bound(py).cast_into_exact::<CpuPlan>()) else {
        return Ok(None);
    };
    let dtype = |result: usize| record.descr(py, record.results[result].dtype);
    let leaves = leaves.iter().map(|it| it.clone_ref(py));
    let results = plan.get().run(py, leaves, &key.lengths, &dtype)?;
    *trace.plan.write(py)? = Some(plan.unbind());
    Ok(results)
}

fn derived_key(owner: &Py<PyAny>, numbers: &[usize]) -> Vec<usize> {
    [&[DERIVED, owner.as_ptr().addr()], numbers].concat()
}

#[pyclass(frozen, module = "nonan._nonan")]
pub struct Cache;

#[pymethods]
impl Cache {
    #[classattr]
    const MAX_BYTES: usize = MAX_BYTES;

    #[staticmethod]
    fn nbytes(py: Python<'_>) -> PyResult<usize> {
        Ok(CACHE.read(py)?.iter().flatten().map(|it| it.bytes).sum())
    }

    #[staticmethod]
    fn clear(py: Python<'_>) -> PyResult<()> {
        let _dropped = CACHE.write(py)?.take();
        Ok(())
    }

    #[staticmethod]
    fn get(py: Python<'_>, trace: &TraceBase) -> PyResult<Option<Py<PyAny>>> {
        kept_for(py, &trace.sealed(py)?.record)
    }

    /// With `any_lengths`, it serves every trace that differs from this one only in its free lengths.
    #[staticmethod]
    fn keep(
        py: Python<'_>,
        trace: &TraceBase,
        value: Py<PyAny>,
        nbytes: usize,
        any_lengths: bool,
    ) -> PyResult<()> {
        let record = &trace.sealed(py)?.record;
        let key = if any_lengths {
            record.key.words.clone()
        } else {
            record.key.with_lengths()
        };
        let named = record
            .foreign_ops
            .iter()
            .map(|it| it.clone_ref(py))
            .collect();
        keep(py, &key, Entry::Object(value), nbytes, named)
    }

    #[staticmethod]
    #[pyo3(signature = (trace, plan=None, /))]
    fn run<'py>(
        py: Python<'py>,
        trace: &TraceBase,
        plan: Option<Py<PyAny>>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        Ok(compute(py, trace, plan)?.map(Results::into_vec))
    }

    #[staticmethod]
    fn get_derived(
        py: Python<'_>,
        owner: Py<PyAny>,
        numbers: Vec<usize>,
    ) -> PyResult<Option<Py<PyAny>>> {
        object(py, &derived_key(&owner, &numbers))
    }

    #[staticmethod]
    fn keep_derived(
        py: Python<'_>,
        owner: Py<PyAny>,
        numbers: Vec<usize>,
        value: Py<PyAny>,
        nbytes: usize,
    ) -> PyResult<()> {
        keep(
            py,
            &derived_key(&owner, &numbers),
            Entry::Object(value),
            nbytes,
            vec![owner],
        )
    }
}
