//! Every machine and every level gives the same bits: `digests.txt` has a line for each kernel,
//! cast and reduction, of the results that the Python tests hold to the oracle.
//!
//! `make pins` adds the lines of a new op. A line changes only if a faithful kernel moves a last
//! bit; delete it first.
#![allow(unsafe_code)]

mod support;

use std::collections::BTreeMap;
use std::fs;

use nonan::cpu::stage::{Binding, Output, Program, Sizes, Source, Stage, Step};
use nonan::cpu::{Strided, level};
use nonan::dtype::DType;
use nonan::ops::{Code, Op, TABLE};
use support::{Patient, Random, Values, call_packed, generate, kernels, label, unify_nans};

const PINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/digests.txt");
const LEN: usize = 4099;
const KINDS: [Values; 4] = [
    Values::Ordinary,
    Values::FewBits,
    Values::Special,
    Values::RawBits,
];

/// FNV-1a of what `compute` makes of each kind of values.
fn digest(inputs: &[DType], output: DType, compute: impl Fn(&[Vec<u8>]) -> Vec<u8>) -> String {
    let mut random = Random(1);
    let results = KINDS.map(|values| {
        let array = |&dtype: &DType| generate(values, dtype, LEN * dtype.size(), &mut random);
        let mut result = compute(&inputs.iter().map(array).collect::<Vec<_>>());
        unify_nans(output, &mut result);
        result
    });
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = (results.concat().into_iter()).fold(0xcbf2_9ce4_8422_2325, step);
    format!("{hash:016x}")
}

/// Runs a stage of one op over the start of an array.
fn run_alone(
    op: &Op,
    [from, to]: [DType; 2],
    shape: [usize; 2],
    reduced: &[usize],
    array: &[u8],
) -> Vec<u8> {
    let step = |routine, dtype, args| Step {
        routine,
        opcode: None,
        dtype,
        args,
    };
    let mut steps = vec![step(None, from, vec![])];
    steps.extend((op.routine(&[from], to)).map(|routine| step(Some(routine), to, vec![0])));
    let output = Output {
        steps: vec![steps.len() - 1],
        reducer: op.reducer(from),
    };
    let program = Program::new(steps, vec![output], Sizes::TUNED).unwrap();
    let sources = vec![Source::Array(0)];
    let stage = Stage::new(program, shape.into(), &[0, 1], reduced, sources, vec![]).unwrap();
    let array = Strided {
        start: array.as_ptr().cast_mut(),
        dtype: from,
        shape: &shape,
        strides: &[shape[1], 1].map(|stride| (stride * from.size()) as isize),
    };
    let mut result = vec![0_u128; stage.result_len()];
    let binding = Binding::new(&stage, &|_| Some(array)).unwrap();
    // SAFETY: the array has `LEN` elements, and the result aligned room for any dtype.
    unsafe { binding.run(&[result.as_mut_ptr().cast()], &Patient) }.unwrap();
    bytemuck::cast_slice(&result)[..stage.result_len() * to.size()].to_vec()
}

fn digests() -> BTreeMap<String, String> {
    let mut digests = BTreeMap::new();
    for (name, kernel) in kernels() {
        let compute = |arrays: &[Vec<u8>]| {
            let mut output = vec![0; LEN * kernel.output.size()];
            call_packed(kernel, arrays, &mut output);
            output
        };
        digests.insert(name, digest(kernel.inputs(), kernel.output, compute));
    }
    for op in TABLE
        .iter()
        .filter(|op| !matches!(op.code, Code::Kernels(_)))
    {
        for from in DType::ALL {
            for to in DType::ALL
                .into_iter()
                .filter(|&to| op.routine(&[from], to).is_some())
            {
                let compute = |it: &[Vec<u8>]| run_alone(op, [from, to], [1, LEN], &[], &it[0]);
                let name = format!("{}->{}", label(op.name, &[from]), to.name());
                digests.insert(name, digest(&[from], to, compute));
            }
            if op.reducer(from).is_some() {
                let cases = [
                    ([1, LEN], 1),
                    ([1366, 3], 1),
                    ([1366, 3], 0),
                    ([40, 100], 0),
                ];
                let compute = |it: &[Vec<u8>]| {
                    let run = |(shape, axis)| run_alone(op, [from; 2], shape, &[axis], &it[0]);
                    cases.map(run).concat()
                };
                digests.insert(label(op.name, &[from]), digest(&[from], from, compute));
            }
        }
    }
    digests
}

#[test]
fn every_level_gives_the_pinned_bits() {
    let text = fs::read_to_string(PINS).unwrap();
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    let mut pinned: BTreeMap<_, _> = lines.map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
    if std::env::var_os("NONAN_ADD_PINS").is_some() {
        pinned = digests().into_iter().chain(pinned).collect();
        let lines = pinned.iter().map(|(name, hash)| format!("{name} {hash}\n"));
        fs::write(PINS, lines.collect::<String>()).unwrap();
    }
    for level in level::available() {
        level::select(level).unwrap();
        let found = digests();
        let names = found.keys().chain(pinned.keys());
        let moved: BTreeMap<_, _> = (names.map(|it| (it, (found.get(it), pinned.get(it)))))
            .filter(|(_, (found, pinned))| found != pinned)
            .collect();
        assert!(moved.is_empty(), "at {level}, found and pinned: {moved:#?}");
    }
}

/// The first estimate of these is finite, and only its correction overflows.
#[test]
fn a_complex_quotient_that_just_overflows_is_infinite() {
    let name = label("div_no_nan", &[DType::Complex128; 2]);
    let (_, kernel) = kernels().find(|it| it.0 == name).unwrap();
    let divisors: Vec<f64> = (1..=512).map(|it| f64::from(it) / 4096.0).collect();
    let dividends = Vec::from_iter(divisors.iter().map(|it| it * 2_f64.powi(1023) * 2.0));
    let arrays = [dividends, divisors].map(|it| bytemuck::cast_slice(&it).to_vec());
    let mut quotients = [[0.0; 2]; 256];
    call_packed(kernel, &arrays, bytemuck::cast_slice_mut(&mut quotients));
    assert_eq!(quotients, [[f64::INFINITY, 0.0]; 256]);
}
