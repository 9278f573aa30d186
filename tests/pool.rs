//! The pool runs each index once, whichever threads come to help.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use nonan::cpu::threads::pool::for_each;

#[test]
fn each_index_runs_once_though_callers_compete() {
    let call_all_sizes = || {
        for threads in [1, 2, 3, 7, 16] {
            for count in (0..40).chain([1000]) {
                let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                for_each(threads, count, &|index| {
                    runs[index].fetch_add(1, Relaxed);
                    thread::yield_now();
                });
                let runs: Vec<_> = runs.into_iter().map(AtomicUsize::into_inner).collect();
                assert_eq!(runs, vec![1; count], "{threads} threads");
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(call_all_sizes);
        }
    });
}

#[test]
fn the_share_of_a_stalled_thread_goes_to_the_others() {
    const COUNT: usize = 24;
    for stalled in [0, COUNT / 2] {
        let (done, start) = (AtomicUsize::new(0), Instant::now());
        for_each(2, COUNT, &|index| {
            while index == stalled && done.load(Relaxed) < COUNT - 1 {
                assert!(start.elapsed() < Duration::from_secs(60), "no help came");
                thread::yield_now();
            }
            done.fetch_add(1, Relaxed);
        });
        assert_eq!(done.into_inner(), COUNT);
    }
}

#[test]
fn a_panic_reaches_the_caller_once_the_rest_has_run() {
    for failing in [0, 9, 15] {
        let done = AtomicUsize::new(0);
        let task = |index: usize| {
            assert_ne!(index, failing);
            done.fetch_add(1, Relaxed);
        };
        assert!(catch_unwind(|| for_each(3, 16, &task)).is_err());
        assert_eq!(done.into_inner(), 15);
    }
}
