//! The table of ops as Python data, from which `nonan._ir.ops` makes its objects.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::ops::{Code, Op, TABLE, Terms};

#[pyfunction]
pub fn op_table(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    TABLE.iter().map(|op| row(py, op)).collect()
}

fn row<'py>(py: Python<'py>, op: &Op) -> PyResult<Bound<'py, PyDict>> {
    let signatures = op.own_kernels().map(|kernel| {
        let inputs: Vec<_> = kernel.inputs().iter().map(|it| it.name()).collect();
        (inputs, kernel.output.name())
    });
    let reduction = match op.code {
        Code::Reduction { fold, terms, .. } => {
            let takes_empty = fold == "sum" || matches!(terms, Terms::Truths);
            Some((fold, format!("{terms:?}"), takes_empty))
        }
        _ => None,
    };
    let state = match &op.code {
        Code::State(it) => (it.results, it.words),
        _ => Default::default(),
    };
    let row = PyDict::new(py);
    row.set_item("state", state)?;
    row.set_item("name", op.name)?;
    row.set_item("kind", format!("{:?}", op.kind))?;
    row.set_item("module", op.module)?;
    row.set_item("arity", op.arity)?;
    row.set_item("complex", format!("{:?}", op.complex))?;
    row.set_item("accuracy", format!("{:?}", op.accuracy))?;
    row.set_item("guard", op.guard)?;
    row.set_item("signatures", signatures.collect::<Vec<_>>())?;
    row.set_item("reduction", reduction)?;
    Ok(row)
}
