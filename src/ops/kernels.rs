//! A lane function's kernels for each dtype of a family, and those that only one function has.

use half::{bf16, f16};

use super::complex::FromParts;
use super::guarded::{DivNoNan, MulNoNan};
use super::select::Select;
use crate::cpu::kernel::mixed::{Counts, Flagged, Masked, Widened};
use crate::cpu::{Kernel, LaneFunction};
use crate::dtype::DType;
use crate::math::{Complex, Part, Vectorized};
use crate::storage::{Bits, Bool};

type Complex64 = Complex<f32>;
type Complex128 = Complex<f64>;

/// A function whose result has the type of its operands.
pub trait Closed<T: Vectorized, const N: usize>: LaneFunction<[T; N], Output = T> {}
impl<F: LaneFunction<[T; N], Output = T>, T: Vectorized, const N: usize> Closed<T, N> for F {}

/// They do not depend on signedness.
pub const WRAPPING_PRODUCTS: [Kernel; 9] = {
    let [bytes, shorts, words, longs] = [
        Kernel::of::<MulNoNan, [u8; 2], u8>(),
        Kernel::of::<MulNoNan, [u16; 2], u16>(),
        Kernel::of::<MulNoNan, [u32; 2], u32>(),
        Kernel::of::<MulNoNan, [u64; 2], u64>(),
    ];
    [
        Kernel::of::<MulNoNan, [Bool; 2], Bool>(),
        bytes.reused_for(DType::Int8, 0),
        bytes,
        shorts.reused_for(DType::Int16, 0),
        shorts,
        words.reused_for(DType::Int32, 0),
        words,
        longs.reused_for(DType::Int64, 0),
        longs,
    ]
};

/// polars takes the first loop that fits and has no float16, so that comes later.
pub const fn real<F: Closed<f32, N> + Closed<f64, N>, const N: usize>() -> [Kernel; 4] {
    [
        Kernel::of::<F, [f32; N], f32>(),
        Kernel::of::<F, [f64; N], f64>(),
        Kernel::of::<F, [f16; N], f16>(),
        Kernel::of::<F, [bf16; N], bf16>(),
    ]
}

/// For a step that 16-bit values reach only as float32.
pub const fn working<F: Closed<f32, N> + Closed<f64, N>, const N: usize>() -> [Kernel; 2] {
    [
        Kernel::of::<F, [f32; N], f32>(),
        Kernel::of::<F, [f64; N], f64>(),
    ]
}

pub const fn double<F: Closed<f64, N>, const N: usize>() -> [Kernel; 1] {
    [Kernel::of::<F, [f64; N], f64>()]
}

pub const WIDE_PRODUCT: Kernel = Kernel::of::<MulNoNan, Widened<f32>, f64>();

pub const fn complex<F, const N: usize>() -> [Kernel; 2]
where
    F: Closed<Complex64, N> + Closed<Complex128, N>,
{
    [
        Kernel::of::<F, [Complex64; N], Complex64>(),
        Kernel::of::<F, [Complex128; N], Complex128>(),
    ]
}

pub const fn complex_to_real<F>() -> [Kernel; 2]
where
    F: LaneFunction<[Complex64; 1], Output = Part<f32>>,
    F: LaneFunction<[Complex128; 1], Output = Part<f64>>,
{
    [
        Kernel::of::<F, [Complex64; 1], Part<f32>>(),
        Kernel::of::<F, [Complex128; 1], Part<f64>>(),
    ]
}

pub const FROM_PARTS: [Kernel; 2] = [
    Kernel::of::<FromParts, [Part<f32>; 2], Complex64>(),
    Kernel::of::<FromParts, [Part<f64>; 2], Complex128>(),
];

pub const QUOTIENTS_OF_COUNTS: [Kernel; 5] = [
    Kernel::of::<DivNoNan, Counts, f64>(),
    Kernel::of::<DivNoNan, Widened<u8>, f64>(),
    Kernel::of::<DivNoNan, Widened<i16>, f64>(),
    Kernel::of::<DivNoNan, Widened<u16>, f64>(),
    Kernel::of::<DivNoNan, Widened<i32>, f64>(),
];

pub const MASKED_PRODUCTS: [Kernel; 4] = [
    Kernel::of::<MulNoNan, Masked<f32>, f32>(),
    Kernel::of::<MulNoNan, Masked<f64>, f64>(),
    cheap(Kernel::of::<MulNoNan, Masked<Complex64>, Complex64>()),
    cheap(Kernel::of::<MulNoNan, Masked<Complex128>, Complex128>()),
];

/// A product by 0 or 1 needs no more than memory does.
const fn cheap(mut kernel: Kernel) -> Kernel {
    kernel.picoseconds = 45 * kernel.output.size();
    kernel
}

/// For a flag and two values of any dtype, which are only moved.
pub const SELECTIONS: [Kernel; DType::COUNT] = {
    let by_size = [
        Kernel::of::<Select, Flagged<u8>, Bits<u8>>(),
        Kernel::of::<Select, Flagged<u16>, Bits<u16>>(),
        Kernel::of::<Select, Flagged<u32>, Bits<u32>>(),
        Kernel::of::<Select, Flagged<u64>, Bits<u64>>(),
        Kernel::of::<Select, Flagged<u128>, Bits<u128>>(),
    ];
    let (mut kernels, mut i) = ([by_size[0]; DType::COUNT], 0);
    while i < DType::COUNT {
        let dtype = DType::ALL[i];
        kernels[i] = by_size[dtype.size().ilog2() as usize].reused_for(dtype, 1);
        i += 1;
    }
    kernels
};
