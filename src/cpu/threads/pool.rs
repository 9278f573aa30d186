//! The private rayon pool, and how many threads may be used.
//!
//! The caller always works too, and never waits for a worker to wake. So a pool that is busy, or
//! that could not be created, costs speed and nothing else.
//!
//! Each thread starts on a share of its own, the same on every call, so that it finds in its cache
//! what it read or wrote there before. When that is done it takes from the far end of the others'.
#![allow(unsafe_code)]

use std::any::Any;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::placement;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::memory::pages;
use crate::lock;

pub const MAX_THREADS: usize = 1024;

/// How long the caller spins for the last tasks before it sleeps. Waking it takes about as long.
const SPIN_LIMIT: Duration = Duration::from_micros(200);

/// The address space that a worker may take: its stack, and the 64 MiB arena that glibc reserves.
const WORKER_BYTES: usize = 68 << 20;

/// Zero when the user has not chosen.
static CHOSEN_THREADS: AtomicUsize = AtomicUsize::new(0);

/// What belongs to one process. A forked child has none of the threads, and may have inherited
/// the lock while it was held, so it leaks all this and starts again.
struct ProcessState {
    default_threads: usize,
    pool: Mutex<Option<Arc<ThreadPool>>>,
}

static STATE: AtomicPtr<ProcessState> = AtomicPtr::new(ptr::null_mut());

fn state() -> &'static ProcessState {
    if STATE.load(Acquire).is_null() {
        forget_state_on_fork();
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let fresh = Box::leak(Box::new(ProcessState {
            default_threads: cores.min(MAX_THREADS),
            pool: Mutex::new(None),
        }));
        // A thread that loses this race leaks a few bytes, once.
        let _ = STATE.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire);
    }
    // SAFETY: a leaked box. Only a fork resets it, in a child whose one thread is not here.
    unsafe { &*STATE.load(Acquire) }
}

fn forget_state_on_fork() {
    #[cfg(all(unix, not(miri)))]
    {
        extern "C" fn forget() {
            STATE.store(ptr::null_mut(), Release);
        }
        // SAFETY: the handler only stores to an atomic, so registering it again is harmless too.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
    }
}

/// The most threads that a call uses, the caller included.
pub fn thread_count() -> usize {
    match CHOSEN_THREADS.load(Relaxed) {
        0 => state().default_threads,
        chosen => chosen,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the number of threads must be a whole number from 1 to {MAX_THREADS}")]
pub struct BadThreadCount;

pub fn set_thread_count(count: usize) -> Result<(), BadThreadCount> {
    if !(1..=MAX_THREADS).contains(&count) {
        return Err(BadThreadCount);
    }
    CHOSEN_THREADS.store(count, Relaxed);
    Ok(())
}

/// A pool with at least this many workers if they can be had, else the one there was.
fn pool_with(workers: usize) -> Option<Arc<ThreadPool>> {
    let mut pool = lock(&state().pool);
    let present = pool.as_ref().map_or(0, |pool| pool.current_num_threads());
    if present < workers {
        // A thread that gets its stack but nothing more aborts the process as it starts.
        let mut wanted = workers.max(thread_count() - 1);
        while wanted > present && !pages::has_room(wanted * WORKER_BYTES) {
            wanted /= 2;
        }
        if wanted > present
            && let Some(larger) = started_pool(wanted)
        {
            *pool = Some(Arc::new(larger));
        }
    }
    pool.clone()
}

/// Waits until each worker has started, since the room that it needs may be gone after the call.
fn started_pool(workers: usize) -> Option<ThreadPool> {
    let (started, starts) = mpsc::channel();
    let pool = ThreadPoolBuilder::new()
        .num_threads(workers)
        .thread_name(|index| format!("nonan-{index}"))
        .start_handler(move |_| started.send(()).unwrap_or(()))
        .build()
        .ok()?;
    starts.iter().take(workers).for_each(drop);
    Some(pool)
}

type Task<'a> = dyn Fn(usize) + Sync + 'a;

/// The indices that one thread starts on, in a pair of cache lines of their own.
#[repr(align(128))]
struct Share(Mutex<Range<usize>>);

impl Share {
    fn take(&self, is_own: bool) -> Option<usize> {
        let mut left = lock(&self.0);
        match is_own {
            true => left.next(),
            false => left.next_back(),
        }
    }
}

/// Outlives the call when a worker wakes late; that worker then finds no index left.
struct Batch {
    task: *const Task<'static>,
    count: usize,
    shares: Vec<Share>,
    /// Spares the other threads a last look at every share.
    all_taken: AtomicBool,
    finished: AtomicUsize,
    caller: thread::Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the pointer is to a `Sync` task, and the other fields are `Send` and `Sync`.
unsafe impl Send for Batch {}
// SAFETY: as above.
unsafe impl Sync for Batch {}

impl Batch {
    /// Threads that keep to their own shares write no line in common, until they report.
    fn work(&self, seat: usize) {
        let _environment = DefaultFloatEnv::enter();
        let (seats, mut done) = (self.shares.len(), 0);
        for step in 0..seats {
            let share = &self.shares[(seat + step) % seats];
            while let Some(index) = share.take(step == 0) {
                // SAFETY: `for_each` does not return until this index is counted as finished.
                let task = unsafe { &*self.task };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(index))) {
                    *lock(&self.panic) = Some(panic);
                }
                done += 1;
            }
            if self.all_taken.load(Relaxed) {
                break;
            }
        }
        self.all_taken.store(true, Relaxed);
        if done > 0 && self.finished.fetch_add(done, Release) + done == self.count {
            self.caller.unpark();
        }
    }

    fn wait(&self) {
        let start = Instant::now();
        while self.finished.load(Acquire) < self.count {
            if start.elapsed() < SPIN_LIMIT {
                std::hint::spin_loop();
            } else {
                thread::park();
            }
        }
    }
}

/// Runs `task` once for each index below `count`, on up to `threads` threads, each in the default
/// floating-point environment. They run in no fixed order.
pub fn for_each(threads: usize, count: usize, task: &Task<'_>) {
    let seats = threads.min(count).max(1);
    let start = |seat: usize| seat * (count / seats) + seat.min(count % seats);
    let batch = Arc::new(Batch {
        // SAFETY: only the lifetime changes; `Batch::work` says why no use outlives it.
        task: unsafe { std::mem::transmute::<*const Task<'_>, *const Task<'static>>(task) },
        count,
        shares: (0..seats)
            .map(|seat| Share(Mutex::new(start(seat)..start(seat + 1))))
            .collect(),
        all_taken: AtomicBool::new(false),
        finished: AtomicUsize::new(0),
        caller: thread::current(),
        panic: Mutex::new(None),
    });
    let workers = seats - 1;
    if let Some(pool) = (workers > 0).then(|| pool_with(workers)).flatten() {
        let core = placement::current_core();
        for _ in 0..workers {
            let batch = Arc::clone(&batch);
            pool.spawn(move || {
                if let Some(core) = core {
                    placement::leave(core);
                }
                batch.work(1 + rayon::current_thread_index().unwrap_or(0) % workers);
            });
        }
    }
    batch.work(0);
    batch.wait();
    let panic = lock(&batch.panic).take();
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
}

/// As [`for_each`], but no task starts once one has failed. The first failure is returned.
pub fn try_for_each<E: Send + Sync>(
    threads: usize,
    count: usize,
    task: impl Fn(usize) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let failure = OnceLock::new();
    for_each(threads, count, &|index| {
        if failure.get().is_none()
            && let Err(error) = task(index)
        {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
