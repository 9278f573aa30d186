//! Random stages and producers against plain loops, with the executor's thresholds shrunk. The
//! arrays are heap blocks with no byte to spare, so that valgrind sees any stray access.
//!
//! Values are small whole numbers, so every dtype holds them and every order of adding is exact.
#![allow(unsafe_code)]

mod support;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use nonan::cpu::memory::cast;
use nonan::cpu::stage::{
    Binding, Error, Host, Output, Producer, Program, Routine, Sizes, Source, Stage, Step,
};
use nonan::cpu::threads::pool;
use nonan::cpu::{Operand, Strided};
use nonan::dtype::DType::{self, *};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::{Patient, Random, op};

const STORED: [DType; 8] = [
    Int8, Int16, Int32, Int64, Float16, Float32, Float64, Complex128,
];

fn below(random: &mut Random, limit: usize) -> usize {
    (random.bits() % limit as u64) as usize
}

fn choice<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[below(random, choices.len())]
}

fn shuffled_axes(random: &mut Random, ndim: usize) -> Vec<usize> {
    let mut axes: Vec<_> = (0..ndim).collect();
    axes.sort_by_cached_key(|_| random.bits());
    axes
}

/// Every index of a shape, with the last of `order` changing fastest.
fn indices(shape: &[usize], order: &[usize]) -> Vec<Vec<usize>> {
    let unravel = |mut flat: usize| {
        let mut index = vec![0; shape.len()];
        for &axis in order.iter().rev() {
            (index[axis], flat) = (flat % shape[axis], flat / shape[axis]);
        }
        index
    };
    (0..shape.iter().product()).map(unravel).collect()
}

/// What a plain loop gives, in C order. Axes of length 1 are broadcast.
struct Expected {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl Expected {
    fn of(shape: &[usize], value: impl FnMut(Vec<usize>) -> f64) -> Self {
        let all = indices(shape, &Vec::from_iter(0..shape.len()));
        Self {
            shape: shape.to_vec(),
            values: all.into_iter().map(value).collect(),
        }
    }

    fn place(&self, index: &[usize]) -> usize {
        (index.iter().zip(&self.shape)).fold(0, |flat, (i, len)| flat * len + i % len)
    }

    fn at(&self, index: &[usize]) -> f64 {
        self.values[self.place(index)]
    }
}

/// An array in any order, with gaps, reversed or repeating axes, and maybe unaligned.
struct Array {
    memory: Vec<u8>,
    offset: usize,
    dtype: DType,
    strides: Vec<isize>,
    expected: Expected,
}

impl Array {
    fn new(random: &mut Random, whole: &[usize]) -> Self {
        let dtype = choice(random, &STORED);
        let shape: Vec<_> = (whole.iter().map(|&n| choice(random, &[n, n, n, 1]))).collect();
        let (mut strides, mut step) = (vec![0; shape.len()], dtype.size());
        let mut offset = choice(random, &[0, 0, 0, 1]);
        let mut bytes = offset + dtype.size();
        for axis in shuffled_axes(random, shape.len()) {
            step *= choice(random, &[1, 1, 1, 2]);
            let reach = shape[axis].saturating_sub(1) * step;
            strides[axis] = choice(random, &[1, 1, 1, -1]) * step as isize;
            offset += if strides[axis] < 0 { reach } else { 0 };
            (bytes, step) = (bytes + reach, step * shape[axis].max(1));
        }
        let mut memory = vec![0; bytes];
        let expected = Expected::of(&shape, |index| {
            let (value, mut element) = (below(random, 4) as f64 - 1.0, [0_u128]);
            let convert = cast::between(Float64, dtype);
            // SAFETY: one element, and aligned room for one.
            unsafe { convert((&raw const value).cast(), element.as_mut_ptr().cast(), 1) };
            let moves = index.iter().zip(&strides).map(|(&i, by)| i as isize * by);
            memory[offset.wrapping_add_signed(moves.sum())..][..dtype.size()]
                .copy_from_slice(&bytemuck::bytes_of(&element)[..dtype.size()]);
            value
        });
        Self {
            memory,
            offset,
            dtype,
            strides,
            expected,
        }
    }

    fn strided(&self) -> Strided<'_> {
        Strided {
            start: self.memory.as_ptr().cast_mut().wrapping_add(self.offset),
            dtype: self.dtype,
            shape: &self.expected.shape,
            strides: &self.strides,
        }
    }
}

/// A stage, and what each of its outputs should be.
struct Case {
    stage: Arc<Stage>,
    /// Its axes in the order of its results.
    order: Vec<usize>,
    outputs: Vec<(DType, Expected)>,
    /// The most elements that one sweep over it, and over each producer after it, goes through.
    work: Vec<usize>,
}

#[derive(Default)]
struct Steps(Vec<Step>);

impl Steps {
    fn push(&mut self, name: &str, args: &[usize], dtype: DType) -> usize {
        let inputs: Vec<_> = args.iter().map(|&arg| self.0[arg].dtype).collect();
        let routine = op(name).routine(&inputs, dtype);
        assert_eq!(routine.is_none(), name == "input", "{name} {inputs:?}");
        self.0.push(Step {
            routine,
            opcode: op(name).opcode,
            dtype,
            args: args.to_vec(),
        });
        self.0.len() - 1
    }
}

fn random_case(
    random: &mut Random,
    shape: &[usize],
    depth: usize,
    arrays: &mut Vec<Array>,
) -> Case {
    let (mut steps, mut sources, mut producers) = (Steps::default(), Vec::new(), Vec::new());
    let (mut values, mut work) = (Vec::new(), vec![0]);
    for _ in 0..1 + below(random, 3) {
        let (dtype, expected) = if depth > 0 && below(random, 2) == 0 {
            let mut producer = random_case(random, shape, depth - 1, arrays);
            let output = below(random, producer.outputs.len());
            sources.push(Source::Producer {
                producer: producers.len(),
                output,
            });
            let (stage, follows) = (producer.stage, (0..shape.len()).map(Some).collect());
            producers.push(Producer { stage, follows });
            work.extend(producer.work);
            producer.outputs.swap_remove(output)
        } else {
            sources.push(Source::Array(arrays.len()));
            arrays.push(Array::new(random, shape));
            let array = arrays.last().unwrap();
            let expected = Expected::of(shape, |index| array.expected.at(&index));
            (array.dtype, expected)
        };
        let input = steps.push("input", &[], dtype);
        values.push((steps.push("cast", &[input], Float64), expected));
    }
    for _ in 0..below(random, 4) {
        let [(a, x), (b, y)] = [(); 2].map(|()| &values[below(random, values.len())]);
        let (step, function): (_, fn(f64, f64) -> f64) = match below(random, 3) {
            0 => (steps.push("subtract", &[*a, *b], Float64), |x, y| x - y),
            1 => (steps.push("maximum", &[*a, *b], Float64), f64::max),
            _ => {
                let flags = steps.push("cast", &[*a], Bool);
                let step = steps.push("where", &[flags, *b, *a], Float64);
                (step, |x, y| if x != 0.0 { y } else { x })
            }
        };
        let expected = Expected::of(shape, |index| function(x.at(&index), y.at(&index)));
        values.push((step, expected));
    }

    let reduces = below(random, 4) != 0;
    let reduced: Vec<_> = (0..shape.len())
        .filter(|_| reduces && below(random, 2) == 0)
        .collect();
    let kept = |axis| {
        if reduced.contains(&axis) {
            1
        } else {
            shape[axis]
        }
    };
    let kept: Vec<_> = (0..shape.len()).map(kept).collect();
    let (mut outputs, mut wanted) = (Vec::new(), Vec::new());
    for _ in 0..1 + below(random, 2) {
        let (step, terms) = &values[below(random, values.len())];
        let (name, identity, fold): (_, _, fn(f64, f64) -> f64) = match below(random, 3) {
            1 if !shape.contains(&0) => ("max", f64::MIN, f64::max),
            2 if !shape.contains(&0) => ("min", f64::MAX, f64::min),
            _ => ("sum", 0.0, |x, y| x + y),
        };
        let mut expected = Expected::of(&kept, |_| identity);
        for index in indices(shape, &Vec::from_iter(0..shape.len())) {
            let place = expected.place(&index);
            expected.values[place] = fold(expected.values[place], terms.at(&index));
        }
        let holds = |limit| {
            terms
                .values
                .iter()
                .chain(&expected.values)
                .all(|it| it.abs() < limit)
        };
        let dtype = match choice(random, &[Int8, Int32, Int64, Float32, Float64, Complex128]) {
            Int8 if !holds(128.0) => Int64,
            Int32 | Float32 if !holds(1e6) => Float64,
            Complex128 if name != "sum" => Float64,
            dtype => dtype,
        };
        outputs.push(Output {
            steps: vec![steps.push("cast", &[*step], dtype)],
            reducer: op(name).reducer(dtype).filter(|_| reduces),
        });
        wanted.push((dtype, expected));
    }
    // A reduction is one more visit, and may need a cast.
    work[0] = shape.iter().product::<usize>() * (steps.0.len() - sources.len() + 2 * outputs.len());
    let program = Program::new(steps.0, outputs, Sizes::SHRUNK).unwrap();
    let order = shuffled_axes(random, shape.len());
    let stage = Stage::new(
        program,
        shape.to_vec(),
        &order,
        &reduced,
        sources,
        producers,
    )
    .unwrap();
    Case {
        stage: Arc::new(stage),
        order,
        outputs: wanted,
        work,
    }
}

/// Returns the count of evaluations.
fn check(case: &Case, arrays: &[Array]) -> usize {
    let len = case.stage.result_len();
    // The system's allocator aligns every block to 16 bytes.
    let room = |(dtype, _): &(DType, _)| vec![0xa5_u8; len * dtype.size()];
    let mut results: Vec<_> = case.outputs.iter().map(room).collect();
    let starts: Vec<_> = results.iter_mut().map(Vec::as_mut_ptr).collect();
    let binding = Binding::new(&case.stage, &|number| Some(arrays[number].strided())).unwrap();
    // SAFETY: each array reaches its last element, and each output has room for the results.
    let evaluations = unsafe { binding.run(&starts, &Patient) }.unwrap();
    for (result, (dtype, expected)) in results.iter().zip(&case.outputs).filter(|_| len > 0) {
        let mut got = vec![0.0_f64; len];
        // SAFETY: both have `len` aligned elements.
        unsafe { cast::between(*dtype, Float64)(result.as_ptr(), got.as_mut_ptr().cast(), len) };
        let all = indices(&expected.shape, &case.order);
        assert_eq!(got, Vec::from_iter(all.iter().map(|it| expected.at(it))));
    }
    evaluations
}

/// The thread count is the process's, so the tests that set it take turns.
static THREAD_COUNT: Mutex<()> = Mutex::new(());

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 700,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_stage_acts_as_plain_loops_and_repeats_its_producers_no_more_than_it_says(
        shape in prop::collection::vec(
            prop_oneof![1 => Just(0), 10 => 1..5_usize, 10 => 5..20_usize, 8 => 20..300_usize],
            0..4,
        ).prop_filter("small", |shape| shape.iter().product::<usize>() < 3000),
        seed: u64,
    ) {
        let _turn = THREAD_COUNT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let mut arrays = Vec::new();
        let case = random_case(&mut Random(seed), &shape, 2, &mut arrays);
        pool::set_thread_count(1).unwrap();
        let repeats = [1].into_iter().chain(case.stage.producer_repeats());
        let bound: usize = repeats.zip(&case.work).map(|(times, work)| times * work).sum();
        assert!(check(&case, &arrays) <= bound);
        pool::set_thread_count(3).unwrap();
        check(&case, &arrays);
    }
}

/// A kernel and a chain both shift their work to the lines of the output.
#[test]
fn one_routine_fills_an_output_at_any_offset_and_nothing_beside_it() {
    let lens = (2..150).chain([9001, 70_001]);
    for (len, is_chain) in lens.flat_map(|len| [(len, false), (len, true)]) {
        let mut steps = Steps::default();
        let input = steps.push("input", &[], Float64);
        let mut step = steps.push("multiply", &[input, input], Float64);
        if is_chain {
            step = steps.push("subtract", &[step, input], Float64);
        }
        let outputs = vec![Output {
            steps: vec![step],
            reducer: None,
        }];
        let program = Program::new(steps.0, outputs, Sizes::TUNED).unwrap();
        let sources = vec![Source::Array(0)];
        let stage = Stage::new(program, vec![len], &[0], &[], sources, vec![]).unwrap();
        let mut values = Vec::from_iter((0..len).map(|i| i as f64));
        let array = Strided {
            start: values.as_mut_ptr().cast(),
            dtype: Float64,
            shape: &[len],
            strides: &[8],
        };
        let binding = Binding::new(&stage, &|_| Some(array)).unwrap();
        for offset in 0..8 {
            let (mut got, mut expected) = (vec![-1.0; len + 64], vec![-1.0; len + 64]);
            for (result, x) in expected[offset..].iter_mut().zip(&values) {
                *result = if is_chain { x * x - x } else { x * x };
            }
            // SAFETY: the array has `len` elements, and the output room for more.
            unsafe { binding.run(&[got[offset..].as_mut_ptr().cast()], &Patient) }.unwrap();
            assert!(got == expected, "{len} elements at {offset}");
        }
    }
}

/// Notes the threads that run it, and gives zeros.
struct ExternalLoop(Arc<Mutex<Vec<ThreadId>>>);

impl Routine for ExternalLoop {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        assert_eq!(inputs[0].stride, 1);
        self.0.lock().unwrap().push(thread::current().id());
        // SAFETY: the output has `len` bytes.
        unsafe { output.start.write_bytes(0, len) };
        Ok(())
    }

    fn picoseconds(&self) -> usize {
        5000
    }

    fn needs_packed(&self, _: usize) -> bool {
        true
    }

    fn is_external(&self) -> bool {
        true
    }
}

/// Stops a call at its thousandth poll.
struct Impatient(AtomicUsize);

impl Host for Impatient {
    fn poll(&self) -> Result<(), Error> {
        (self.0.fetch_add(1, Relaxed) < 999)
            .then_some(())
            .ok_or(Error::Stopped)
    }

    fn supervise(&self, task: &mut (dyn FnMut() -> Result<(), Error> + Send)) -> Result<(), Error> {
        task()
    }
}

#[test]
fn an_external_loop_gets_packed_tiles_on_the_calling_thread_and_can_be_stopped_after_each() {
    let _turn = THREAD_COUNT
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner());
    pool::set_thread_count(4).unwrap();
    let (threads, mut steps) = (Arc::default(), Steps::default());
    let input = steps.push("input", &[], Int8);
    steps.0.push(Step {
        routine: Some(Box::new(ExternalLoop(Arc::clone(&threads)))),
        opcode: None,
        dtype: Int8,
        args: vec![input],
    });
    let reducer = op("sum").reducer(Int8);
    let program = Program::new(
        steps.0,
        vec![Output {
            steps: vec![1],
            reducer,
        }],
        Sizes::TUNED,
    )
    .unwrap();
    let stage = Stage::new(
        program,
        vec![1 << 30],
        &[0],
        &[0],
        vec![Source::Array(0)],
        vec![],
    );
    let (stage, mut element, mut result) = (stage.unwrap(), 1_u8, 0_u8);
    let array = Strided {
        start: &raw mut element,
        dtype: Int8,
        shape: &[],
        strides: &[],
    };
    let binding = Binding::new(&stage, &|_| Some(array)).unwrap();
    // SAFETY: one element, and room for one result.
    let outcome = unsafe { binding.run(&[&raw mut result], &Impatient(AtomicUsize::new(0))) };
    assert_eq!(outcome, Err(Error::Stopped));
    assert_eq!(*threads.lock().unwrap(), [thread::current().id(); 1000]);
}
