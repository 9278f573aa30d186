//! Runs what `nonan._compile` has planned for the CPU: its stages, its views, and the loops that it
//! borrows from other ufuncs.

mod borrowed_loop;
mod interpreter;
pub mod plan;
mod series;
mod stage;
mod views;

pub use borrowed_loop::BorrowedLoop;
pub use plan::CpuPlan;
pub use series::{SeriesKernel, empty_result};
pub use stage::CpuStage;
