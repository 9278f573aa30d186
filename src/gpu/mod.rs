//! The device layer over wgpu: adapters, pooled buffers, transfers and compute dispatches.
//!
//! It knows nothing of dtypes or ops. The shaders are written by `python/nonan/gpu`.

mod adapters;
mod batch;
mod device;
mod handle;
mod ledger;
mod memory;
mod pipeline;
mod process;
mod submitter;
mod transfer;

pub use adapters::{Adapter, adapters, needs_opengl};
pub use batch::Fault;
pub use device::Device;
use handle::Handle;
pub use memory::Buffer;
pub use pipeline::Pipeline;
pub use process::shut_down;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the GPU is out of memory")]
    OutOfMemory,
    #[error("cannot allocate {bytes} bytes on the GPU: this adapter's largest buffer is {limit}")]
    TooLarge { bytes: u64, limit: u64 },
    #[error("the GPU device was lost, and its arrays with it ({0}); restart the process")]
    Lost(String),
    #[error(
        "the GPU cannot be used in a forked child of a process that has used it; \
         start the child with multiprocessing's 'spawn' or 'forkserver' method"
    )]
    Forked,
    #[error("the wait for the GPU was interrupted")]
    Interrupted,
    #[error("the GPU driver failed: {0}")]
    Driver(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn driver(cause: impl ToString) -> Self {
        Self::Driver(cause.to_string())
    }
}
