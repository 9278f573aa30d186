//! A stage tells its host when its arithmetic overflows or underflows, and only then.
#![allow(unsafe_code)]

mod support;

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nonan::cpu::float_env::watch_range;
use nonan::cpu::stage::{Binding, Error, Host, Output, Program, Sizes, Source, Stage, Step};
use nonan::cpu::{Strided, pool};
use nonan::dtype::DType::Float64;
use support::op;

/// Two factors, and whether their product leaves the range.
const PRODUCTS: [(f64, f64, bool); 6] = [
    (0.1, 0.3, false),
    (f64::MIN_POSITIVE, 0.5, false),
    (f64::INFINITY, 2.0, false),
    (f64::INFINITY, 0.0, false),
    (1e200, 1e200, true),
    (1e-160, 1e-160, true),
];

fn multiply(x: f64, y: f64) {
    black_box(black_box(x) * black_box(y));
}

#[test]
fn a_watch_sees_its_own_work_and_leaves_the_flags_as_they_were() {
    for (x, y, leaves) in PRODUCTS {
        assert_eq!(watch_range(|| multiply(x, y)).1, leaves, "{x} * {y}");
        assert!(!watch_range(|| watch_range(|| multiply(x, y))).1);
        let seen = watch_range(|| {
            multiply(x, y);
            watch_range(|| ()).1
        });
        assert_eq!(seen, (false, leaves));
    }
}

/// Its own overflows are none of the stage's.
struct Watcher(AtomicBool);

impl Host for Watcher {
    fn poll(&self) -> Result<(), Error> {
        multiply(1e200, 1e200);
        Ok(())
    }

    fn supervise(&self, task: &mut (dyn FnMut() -> Result<(), Error> + Send)) -> Result<(), Error> {
        task()
    }

    fn note_range_left(&self) {
        self.0.store(true, Relaxed);
    }
}

fn dot_leaves_the_range(arrays: &[Vec<f64>; 2]) -> bool {
    let step = |name, args: Vec<usize>| Step {
        routine: op(name).routine(&vec![Float64; args.len()], Float64),
        opcode: None,
        dtype: Float64,
        args,
    };
    let steps = [
        ("input", vec![]),
        ("input", vec![]),
        ("multiply", vec![0, 1]),
    ];
    let steps = steps.map(|(name, args)| step(name, args)).into();
    let reducer = op("loose_sum").reducer(Float64);
    let program = Program::new(steps, vec![Output { step: 2, reducer }], Sizes::SHRUNK).unwrap();
    let (shape, sources) = ([arrays[0].len()], vec![Source::Array(0), Source::Array(1)]);
    let stage = Stage::new(program, shape.into(), &[0], &[0], sources, vec![]).unwrap();
    let array = |number: usize| {
        Some(Strided {
            start: arrays[number].as_ptr().cast_mut().cast(),
            dtype: Float64,
            shape: &shape,
            strides: &[8],
        })
    };
    let (host, mut result) = (Watcher(AtomicBool::new(false)), 0.0_f64);
    let binding = Binding::new(&stage, &array).unwrap();
    // SAFETY: the arrays outlive the call, and there is room for its one result.
    unsafe { binding.run(&[(&raw mut result).cast()], &host) }.unwrap();
    host.0.into_inner()
}

#[test]
fn a_stage_reports_it_from_any_element_on_any_thread() {
    const LEN: usize = 100_003;
    for threads in [1, 3] {
        pool::set_thread_count(threads).unwrap();
        for (x, y, leaves) in PRODUCTS {
            for place in [0, LEN / 2, LEN - 1] {
                let mut arrays = [vec![0.7; LEN], vec![0.9; LEN]];
                (arrays[0][place], arrays[1][place]) = (x, y);
                assert_eq!(
                    dot_leaves_the_range(&arrays),
                    leaves,
                    "{x} * {y} at {place}"
                );
            }
        }
        // Here it is the merging of the segments that overflows.
        let mut arrays = [vec![0.0; LEN], vec![1.0; LEN]];
        (arrays[0][0], arrays[0][LEN - 1]) = (f64::MAX, f64::MAX);
        assert!(dot_leaves_the_range(&arrays));
    }
}
