//! Operands and calls for the Rust tests and benchmarks, with no Python.
#![allow(unsafe_code, dead_code, reason = "each target uses a part")]

use half::{bf16, f16};
use nonan::cpu::stage::{Error, Host};
use nonan::cpu::{Kernel, MAX_INPUTS, Operand, Operands};
use nonan::dtype::DType;
use nonan::ops::{Op, TABLE};

pub fn op(name: &str) -> &'static Op {
    TABLE.iter().find(|op| op.name == name).expect(name)
}

/// As in `div_or(float32,float32,float32)`.
pub fn label(name: &str, dtypes: &[DType]) -> String {
    let names: Vec<_> = dtypes.iter().map(|dtype| dtype.name()).collect();
    format!("{name}({})", names.join(","))
}

pub fn kernels() -> impl Iterator<Item = (String, &'static Kernel)> {
    TABLE.iter().flat_map(|op| {
        let kernels = op.own_kernels().chain(op.mixed);
        kernels.map(|kernel| (label(op.name, kernel.inputs()), kernel))
    })
}

/// A host that never stops a stage.
pub struct Patient;

impl Host for Patient {
    fn poll(&self) -> Result<(), Error> {
        Ok(())
    }

    fn supervise(&self, task: &mut (dyn FnMut() -> Result<(), Error> + Send)) -> Result<(), Error> {
        task()
    }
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
    let size = dtype.part().size();
    let mut part = || {
        let bits = random.bits();
        let value = match values {
            Values::Ordinary | Values::RawBits => (bits >> 11) as f64 / (1_u64 << 51) as f64,
            Values::FewBits => ((bits as i64) >> (62 - 3 * size - size / 8)) as f64,
            Values::Special => SPECIAL[(bits % 10) as usize],
        };
        match (values, dtype.part()) {
            (Values::RawBits, _) => bits,
            (_, DType::Float16) => f16::from_f32(value as f32).to_bits().into(),
            (_, DType::BFloat16) => bf16::from_f32(value as f32).to_bits().into(),
            (_, DType::Float32) => (value as f32).to_bits().into(),
            (_, DType::Float64) => value.to_bits(),
            (Values::Special, _) => bits % 3,
            _ => bits,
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
    let infinity: u64 = match dtype.part() {
        DType::Float16 => f16::INFINITY.to_bits().into(),
        DType::BFloat16 => bf16::INFINITY.to_bits().into(),
        DType::Float32 => f32::INFINITY.to_bits().into(),
        DType::Float64 => f64::INFINITY.to_bits(),
        _ => return,
    };
    for part in bytes.chunks_exact_mut(dtype.part().size()) {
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
    let len = output.len() / kernel.output.size();
    let mut inputs = [Operand::UNUSED; MAX_INPUTS];
    for (i, dtype) in kernel.inputs().iter().enumerate() {
        assert_eq!(arrays[i].len(), len * dtype.size());
        inputs[i] = Operand::packed(arrays[i].as_ptr().cast_mut(), dtype.size());
    }
    let output = Operand::packed(output.as_mut_ptr(), kernel.output.size());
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
