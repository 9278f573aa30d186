//! The worker threads that kernels and stages share: how many there are, and where they run.

mod placement;
pub mod pool;
