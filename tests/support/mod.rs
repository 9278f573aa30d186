//! Operands and calls for the Rust tests and benchmarks, with no Python.
#![allow(unsafe_code, dead_code, reason = "each target uses a part")]

use half::{bf16, f16};
use nonan::cpu::{Kernel, MAX_INPUTS, Operand, Operands, functions};
use nonan::dtype::DType;

pub fn kernels() -> impl Iterator<Item = (String, &'static Kernel)> {
    functions().iter().flat_map(|function| {
        let named =
            |kernel: &'static Kernel| (format!("{}/{:?}", function.name, kernel.input), kernel);
        function.kernels.iter().map(named)
    })
}

/// SplitMix64: written out so that the sequence can never change.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

#[derive(Clone, Copy)]
pub enum Values {
    /// Between 0 and 4.
    Ordinary,
    /// Half way to filling the significand, so that ties are common.
    FewBits,
    Special,
    RawBits,
}

fn part_size(dtype: DType) -> usize {
    match dtype {
        DType::Bool => 1,
        DType::Integer(size) => size,
        DType::Float16 | DType::BFloat16 => 2,
        DType::Float32 | DType::Complex64 => 4,
        DType::Float64 | DType::Complex128 => 8,
    }
}

/// The bytes of an array of `dtype`.
pub fn generate(values: Values, dtype: DType, bytes: usize, random: &mut Random) -> Vec<u8> {
    const SPECIAL: [f64; 10] = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        3.0,
        1e-40,
        1e-310,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    let size = part_size(dtype);
    let mut part = || {
        let bits = random.bits();
        let value = match values {
            Values::Ordinary | Values::RawBits => (bits >> 11) as f64 / (1_u64 << 51) as f64,
            Values::FewBits => ((bits as i64) >> (62 - 3 * size - size / 8)) as f64,
            Values::Special => SPECIAL[(bits % 10) as usize],
        };
        match (values, dtype) {
            (Values::RawBits, _) | (_, DType::Bool | DType::Integer(_)) => bits,
            (_, DType::Float16) => f16::from_f32(value as f32).to_bits().into(),
            (_, DType::BFloat16) => bf16::from_f32(value as f32).to_bits().into(),
            (_, DType::Float32 | DType::Complex64) => (value as f32).to_bits().into(),
            (_, DType::Float64 | DType::Complex128) => value.to_bits(),
        }
    };
    let mut array = Vec::with_capacity(bytes);
    while array.len() < bytes {
        array.extend(&part().to_le_bytes()[..size.min(bytes - array.len())]);
    }
    array
}

/// Gives every NaN the same bits, as the contract leaves them open.
pub fn unify_nans(dtype: DType, bytes: &mut [u8]) {
    let infinity: u64 = match dtype {
        DType::Bool | DType::Integer(_) => return,
        DType::Float16 => f16::INFINITY.to_bits().into(),
        DType::BFloat16 => bf16::INFINITY.to_bits().into(),
        DType::Float32 | DType::Complex64 => f32::INFINITY.to_bits().into(),
        DType::Float64 | DType::Complex128 => f64::INFINITY.to_bits(),
    };
    for part in bytes.chunks_exact_mut(part_size(dtype)) {
        let bits = part
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        if bits & !(1 << (8 * part.len() - 1)) > infinity {
            part.fill(0xff);
        }
    }
}

/// Runs a kernel on packed arrays, on this thread.
pub fn call_packed(kernel: &Kernel, arrays: &[Vec<u8>], output: &mut [u8]) {
    let len = output.len() / kernel.output_size;
    let mut inputs = [Operand::UNUSED; MAX_INPUTS];
    for (input, array) in inputs.iter_mut().zip(&arrays[..kernel.arity]) {
        assert_eq!(array.len(), len * kernel.input_size);
        *input = Operand {
            start: array.as_ptr().cast_mut(),
            stride: kernel.input_size as isize,
        };
    }
    let output = Operand {
        start: output.as_mut_ptr(),
        stride: kernel.output_size as isize,
    };
    // SAFETY: every array holds `len` packed elements.
    unsafe {
        kernel.call_on(
            1,
            &Operands {
                inputs,
                output,
                len,
            },
        )
    };
}
