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

pub use containers::handle_containers_with;
pub use create::add_ufuncs;
