//! Strides and overlap, on heap blocks with no byte to spare, so that valgrind sees any stray access.
#![allow(unsafe_code)]

mod support;

use nonan::cpu::{Kernel, MAX_INPUTS, Operand, Operands};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::{Random, Values, call_packed, generate, kernels, unify_nans};

/// Where an operand lies: its offset is in the widest elements, and its step in its own.
#[derive(Clone, Copy, Debug)]
struct Place {
    /// Operands in the same block may overlap.
    block: usize,
    offset: usize,
    step: isize,
}

fn places() -> impl Strategy<Value = [Place; MAX_INPUTS + 1]> {
    let offset = prop_oneof![Just(0), 0..3_usize, 0..70_usize];
    let step = prop_oneof![Just(1), -3..=3_isize];
    let place = (0..6_usize, offset, step);
    prop::array::uniform(place.prop_map(|(block, offset, step)| Place {
        block,
        offset,
        step,
    }))
}

/// The call must leave memory as a plain loop over the elements would.
fn check(kernel: &Kernel, places: &[Place], len: usize, threads: usize) {
    let (arity, dtypes) = (
        kernel.inputs().len(),
        [kernel.inputs(), &[kernel.output]].concat(),
    );
    let size_of = |i: usize| dtypes[i].size();
    let (unit, output) = ((0..=arity).map(size_of).max().unwrap(), places[arity]);
    let start_of = |i: usize, index: usize| {
        let Place { offset, step, .. } = places[i];
        let position = if step < 0 { len - 1 - index } else { index };
        offset * unit + position * step.unsigned_abs() * size_of(i)
    };

    let mut random = Random(len as u64);
    let mut blocks: Vec<Vec<u8>> = (0..6)
        .map(|block| {
            let inside = (0..=arity).filter(|&i| places[i].block == block);
            let end = inside
                .map(|i| start_of(i, 0).max(start_of(i, len - 1)) + size_of(i))
                .max();
            generate(
                Values::Ordinary,
                dtypes[arity - 1],
                end.unwrap_or(0),
                &mut random,
            )
        })
        .collect();

    let mut expected = blocks.clone();
    for index in 0..len {
        let element =
            |i: usize| expected[places[i].block][start_of(i, index)..][..size_of(i)].to_vec();
        let elements: Vec<_> = (0..arity).map(element).collect();
        let target = &mut expected[output.block][start_of(arity, index)..];
        call_packed(kernel, &elements, &mut target[..size_of(arity)]);
    }

    let bases: Vec<_> = blocks.iter_mut().map(Vec::as_mut_ptr).collect();
    let operand = |i: usize| Operand {
        start: bases[places[i].block].wrapping_add(start_of(i, 0)),
        stride: places[i].step * size_of(i) as isize,
    };
    let inputs = std::array::from_fn(|i| {
        if i < arity {
            operand(i)
        } else {
            Operand::UNUSED
        }
    });
    // SAFETY: each block reaches to the last element of every operand in it.
    unsafe {
        kernel.call_on(
            threads,
            &Operands {
                inputs,
                output: operand(arity),
                len,
            },
        )
    };

    for block in blocks.iter_mut().chain(&mut expected) {
        unify_nans(kernel.output, block);
    }
    assert!(blocks == expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_strides_and_overlap_act_as_a_plain_loop(
        kernel in 0..kernels().count(),
        places in places(),
        len in prop_oneof![1..70_usize, 1..900_usize],
        threads in 1..4_usize,
    ) {
        check(kernels().nth(kernel).unwrap().1, &places, len, threads);
    }
}

#[test]
fn an_output_too_large_for_the_cache_is_streamed_within_its_bounds() {
    let (_, kernel) = kernels()
        .find(|(name, _)| name == "div_no_nan(float64,float64)")
        .unwrap();
    let len = (1 << 21) + 5;
    let bytes = |values: &mut dyn Iterator<Item = f64>| values.flat_map(f64::to_ne_bytes).collect();
    let dividends: Vec<u8> = bytes(&mut (0..len).map(|i| f64::from(i) * 3.0));
    let mut output = vec![0xff; dividends.len()];
    call_packed(
        kernel,
        &[dividends, bytes(&mut (0..len).map(|_| 3.0))],
        &mut output,
    );
    assert!(output == bytes(&mut (0..len).map(f64::from)));
}
