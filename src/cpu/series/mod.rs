//! Statistics of the groups, or of the windows, along one axis of an array.
//!
//! They are the states that a stage reduces with. Each lane of a vector holds one, so the work here
//! is to deal the elements out as *rows*, which have an element for each lane. `groups` and
//! `windows` do that, whatever the statistic, and `kernels` adds the rows to the states. Results are
//! first worked out in plain arithmetic, and the hard ones again in scaled arithmetic. What goes in
//! which lane depends only on the data, so no bit depends on the threads.

mod carries;
mod deal;
mod groups;
mod kernels;
mod partition;
mod rows;
mod steps;
mod tables;
mod windows;

use std::sync::Mutex;

pub use groups::{Codes, by_groups, merge_parts};
pub use kernels::RowKernels;
pub use rows::Array;
pub use steps::{Extent, Halflife};
pub use windows::{Window, in_windows};

use super::stage::{Error, Host, Options, reserve, run_tasks};
use super::threads::pool;
use crate::lock;

/// So many elements take about as long as waking a thread.
const ELEMENTS_A_THREAD: usize = 1 << 14;

/// A failed allocation is an error.
fn defaults<T: Default>(len: usize) -> Result<Vec<T>, Error> {
    let mut all = Vec::new();
    reserve(&mut all, len)?;
    all.resize_with(len, T::default);
    Ok(all)
}

/// One result of one kind of state.
#[derive(Clone, Copy)]
pub struct Method {
    pub quick: Option<RowKernels>,
    pub scaled: RowKernels,
    pub result: usize,
}

/// The operands have one shape. Each index of all the axes but the last is one *series*.
pub struct Call<'a> {
    pub method: Method,
    pub options: Options,
    pub x: Array<'a>,
    pub y: Option<Array<'a>>,
    pub w: Option<Array<'a>>,
    pub host: &'a dyn Host,
}

impl Call<'_> {
    fn len(&self) -> usize {
        self.x.len()
    }

    fn series(&self) -> usize {
        self.x.series()
    }

    fn operands(&self) -> impl Iterator<Item = Array<'_>> {
        [Some(self.x), self.y, self.w].into_iter().flatten()
    }

    /// Runs each task with working memory that no other is using.
    fn share_out<M: Default + Send>(
        &self,
        tasks: usize,
        memories: &Mutex<Vec<M>>,
        task: impl Fn(usize, &mut M) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        let elements = self.len().saturating_mul(self.series());
        let threads = pool::thread_count().min(1 + elements / ELEMENTS_A_THREAD);
        let batch = (tasks / (16 * threads)).clamp(1, 64);
        run_tasks(threads, tasks.div_ceil(batch), self.host, &|index| {
            self.host.poll()?;
            let mut memory = lock(memories).pop().unwrap_or_default();
            (index * batch..tasks.min((index + 1) * batch))
                .try_for_each(|it| task(it, &mut memory))?;
            lock(memories).push(memory);
            Ok(())
        })
    }
}
