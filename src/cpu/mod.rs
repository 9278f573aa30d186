//! Runs ops over memory: instruction sets, strides, casts, overlap and threads.

mod aliasing;
pub mod axes;
mod call;
pub mod cast;
pub mod fingerprint;
pub mod float_env;
mod gather;
mod kernel;
pub mod level;
pub mod mixed;
mod operand;
pub mod pages;
mod placement;
pub mod pool;
pub mod reuse;
pub mod serial;
pub mod stage;
pub(crate) mod streaming;
mod tiles;
mod transpose;
mod walk;
pub mod whole_call;

pub use call::HUGE_PAGE_BYTES;
pub use kernel::{Inputs, Kernel, LaneFunction};
pub use operand::{MAX_INPUTS, Operand, Operands, Strided};

const CACHE_LINE_BYTES: usize = 64;
