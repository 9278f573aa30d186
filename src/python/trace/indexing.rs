//! The shortcut for basic indexing.

use pyo3::prelude::*;
use pyo3::types::{PyEllipsis, PyInt, PySlice, PyTuple};
use smallvec::SmallVec;

use super::hooks::{hooks, op_id};
use super::shortcuts::{Outcome, derived_lineage, or_decline};
use super::traced::{Traced, new_traced};
use super::types::Shape;
use crate::python::arguments::Object;

/// NumPy has its own limit, which is higher.
const MAX_AXES: usize = 32;

/// A `Selection` of `nonan._ir.views`, in the numbers that it would give for itself.
#[derive(Default)]
struct Selection {
    shape: Shape,
    axes: Shape,
    picks: SmallVec<[usize; 12]>,
    is_partial: bool,
}

impl Selection {
    /// Takes `count` elements of the next axis, which has `len`.
    fn pick(&mut self, len: usize, count: usize, (first, step): (usize, isize)) {
        let step = if count > 1 { step } else { 1 };
        self.picks
            .extend([first, 2 * step.unsigned_abs() + usize::from(step < 0)]);
        self.is_partial |= (count, first) != (len, 0);
    }

    fn keep(&mut self, axis: usize, count: usize) {
        self.axes.push(axis + 1);
        self.shape.push(count);
    }
}

/// None unless the key is plainly right, and takes some elements along at least one axis.
fn select(source: &[usize], key: &[Object<'_, '_>]) -> Option<Selection> {
    let is_ellipsis = |it: &&Object<'_, '_>| it.is_exact_instance_of::<PyEllipsis>();
    let used = key.iter().filter(|it| !it.is_none() && !is_ellipsis(it));
    let mut skipped = Some(source.len().checked_sub(used.count())?);
    let (mut selection, mut axes) = (Selection::default(), source.iter().copied().enumerate());
    let mut skip = |selection: &mut Selection, axes: &mut dyn Iterator<Item = (usize, usize)>| {
        for (axis, len) in axes.take(skipped.take()?) {
            selection.pick(len, len, (0, 1));
            selection.keep(axis, len);
        }
        Some(())
    };
    for item in key {
        if item.is_none() {
            selection.axes.push(0);
            selection.shape.push(1);
        } else if is_ellipsis(&item) {
            skip(&mut selection, &mut axes)?;
        } else if let Ok(slice) = item.cast_exact::<PySlice>() {
            let (axis, len) = axes.next()?;
            let (first, step, count) = indices(&slice, len)?;
            (count > 0).then(|| selection.pick(len, count, (first, step)))?;
            selection.keep(axis, count);
        } else {
            let (index, len) = (integer(item)?, axes.next()?.1);
            let index = (if index < 0 { len } else { 0 }).checked_add_signed(index)?;
            (index < len).then(|| selection.pick(len, 1, (index, 1)))?;
        }
    }
    skip(&mut selection, &mut axes);
    let fits = (1..=MAX_AXES).contains(&selection.shape.len()) && !source.contains(&0);
    fits.then_some(selection)
}

fn integer(object: &Bound<'_, PyAny>) -> Option<isize> {
    object.cast_exact::<PyInt>().ok()?.extract().ok()
}

/// The first index, the step and the count. Bounds of other types might run Python code.
fn indices(slice: &Bound<'_, PySlice>, len: usize) -> Option<(usize, isize, usize)> {
    let names = &hooks(slice.py()).ok()?.slice_fields;
    for name in names {
        let field = slice.getattr(name).ok()?;
        (field.is_none() || field.is_exact_instance_of::<PyInt>()).then_some(())?;
    }
    let found = slice.indices(len.try_into().ok()?).ok()?;
    Some((found.start.try_into().ok()?, found.step, found.slicelength))
}

pub fn index<'py>(object: Object<'_, 'py>, key: Object<'_, 'py>) -> Outcome<'py> {
    let (py, traced) = (object.py(), or_decline!(Traced::of(&object)));
    let (value, trace) = (or_decline!(traced.value()), traced.trace(py));
    or_decline!((!traced.is_constant(py)).then_some(()));
    let tuple = key.cast_exact::<PyTuple>().ok();
    let items: SmallVec<[_; 4]> = match &tuple {
        Some(tuple) => tuple.iter_borrowed().collect(),
        None => [key].into_iter().collect(),
    };
    let record = &mut trace.get().open(py)?.record;
    let selection = or_decline!(select(record.shape(value.shape), &items));
    let mut numbers = SmallVec::<[_; 20]>::from_slice(&selection.axes);
    numbers.extend(selection.picks);

    let op = const { op_id("view") };
    // A part of an input is an input too, so that no plan depends on where it starts.
    let part = match selection.is_partial {
        false => None,
        true => record.part_of_input(value, &key, &numbers, &selection.shape)?,
    };
    let view = match part {
        Some(part) => part,
        // Python finds what it reads.
        None if record.costly_owner(py, value.node).is_some() => return Ok(None),
        None => {
            let form = (value.dtype, record.place_of_shape(&selection.shape));
            record.push(py, op, form, &[value.node], &numbers)?
        }
    };
    let view = new_traced(&trace, view, derived_lineage(op, traced))?;
    or_decline!(Traced::of(&view)).become_view_of(&object);
    Ok(Some(view))
}
