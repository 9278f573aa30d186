//! Runs one element-wise op over arrays. `vectors` loops a lane function over packed vectors, and
//! the other files bring strided, overlapping, cast or masked operands to that loop.

mod aliasing;
mod call;
pub mod mixed;
pub mod serial;
mod tiles;
mod vectors;
pub mod whole_call;

pub use vectors::{Inputs, Kernel, LaneFunction};
