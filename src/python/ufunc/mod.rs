//! Our functions as NumPy ufuncs. `create` makes them; a call takes the fast path if it can, and
//! else goes through NumPy, which comes back by the `entry_points`.

mod containers;
mod create;
mod entry_points;
mod fast_path;
mod function;
mod methods;
mod numpys_way;
mod promotion;
mod registry;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(
        containers::handle_containers_with,
        module
    )?)?;
    create::register(module)
}
