//! Storage types, and how they become the lanes that ops compute on.

use std::marker::PhantomData;

use bytemuck::{bytes_of, pod_read_unaligned};
use fearless_simd::{f32x8, f32x16, prelude::*, u8x32, u8x64, u32x8};
use half::{bf16, f16};

use crate::dtype::DType;
use crate::math::{Complex, Part, Vectorized};
use crate::simd::{Real, VECTOR_BYTES, in_order, narrow_to_f16, unzip, widen_f16, zip};

/// The most bytes that one vector of any storage type takes.
pub const MAX_VECTOR_BYTES: usize = 2 * VECTOR_BYTES;

pub type Lanes<T, S> = <<T as Storage>::Compute as Vectorized>::Lanes<S>;

/// An element of an array. Slices hold exactly one vector, and need no alignment.
pub trait Storage {
    const DTYPE: DType;
    type Compute: Vectorized;

    fn load<S: Simd>(simd: S, bytes: &[u8]) -> Lanes<Self, S>;
    fn store<S: Simd>(lanes: Lanes<Self, S>, bytes: &mut [u8]);
}

/// NumPy's boolean: any byte but 0 is true.
#[derive(Clone, Copy)]
pub struct Bool(pub u8);

/// float16 is worked in `f32`. With more than twice the digits, rounding a product or quotient
/// twice gives what rounding it once would, and a faithful result stays faithful.
impl Storage for f16 {
    const DTYPE: DType = DType::Float16;
    type Compute = f32;

    #[inline(always)]
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> f32x16<S> {
        widen_f16(simd, pod_read_unaligned(bytes))
    }

    #[inline(always)]
    fn store<S: Simd>(lanes: f32x16<S>, bytes: &mut [u8]) {
        bytes.copy_from_slice(bytes_of(&narrow_to_f16(lanes)));
    }
}

/// bfloat16 is worked in `f32` too; where that is subnormal it still has 16 more bits, which is
/// enough. The lanes hold the even elements, then the odd ones, which needs no shuffle.
impl Storage for bf16 {
    const DTYPE: DType = DType::BFloat16;
    type Compute = f32;

    #[inline(always)]
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> f32x16<S> {
        let pairs: u32x8<S> = u8x32::from_slice(simd, bytes).bitcast();
        f32x8::from_bits(pairs << 16).combine(f32x8::from_bits(pairs & 0xffff_0000))
    }

    #[inline(always)]
    fn store<S: Simd>(lanes: f32x16<S>, bytes: &mut [u8]) {
        // No NaN can carry into the sign: those from an operand or the hardware end in 16 zeros.
        let bits = lanes.to_bits();
        let (even, odd) = (bits + 0x7fff + ((bits >> 16) & 1)).split();
        let pairs = (even >> 16) | (odd & 0xffff_0000);
        pairs.to_bytes().store_slice(bytes);
    }
}

/// Types whose lanes are their bytes.
macro_rules! stored_as_computed {
    ($($element:ty => $dtype:expr),*) => {$(
        impl Storage for $element {
            const DTYPE: DType = $dtype;
            type Compute = Self;

            #[inline(always)]
            fn load<S: Simd>(simd: S, bytes: &[u8]) -> Lanes<Self, S> {
                Bytes::from_bytes(SimdBase::from_slice(simd, bytes))
            }

            #[inline(always)]
            fn store<S: Simd>(lanes: Lanes<Self, S>, bytes: &mut [u8]) {
                lanes.to_bytes().store_slice(bytes);
            }
        }
    )*};
}

stored_as_computed!(
    Bool => DType::Bool,
    u8 => DType::UInt8,
    u16 => DType::UInt16,
    u32 => DType::UInt32,
    u64 => DType::UInt64,
    f32 => DType::Float32,
    f64 => DType::Float64,
    Bits<u8> => DType::UInt8,
    Bits<u16> => DType::UInt16,
    Bits<u32> => DType::UInt32,
    Bits<u64> => DType::UInt64,
    Bits<u128> => DType::Complex128
);

impl Vectorized for Bool {
    type Lanes<S: Simd> = u8x64<S>;
    const LANES: usize = VECTOR_BYTES;
}

/// An element of `size_of::<T>()` bytes that is only moved.
pub struct Bits<T>(PhantomData<T>);

impl<T> Vectorized for Bits<T> {
    type Lanes<S: Simd> = u8x64<S>;
    const LANES: usize = VECTOR_BYTES / size_of::<T>();
}

impl<R: Real> Storage for Complex<R> {
    const DTYPE: DType = match size_of::<R>() {
        4 => DType::Complex64,
        _ => DType::Complex128,
    };
    type Compute = Self;

    #[inline(always)]
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> Lanes<Self, S> {
        let (first, second) = bytes.split_at(VECTOR_BYTES);
        let first: R::Vector<S> = u8x64::from_slice(simd, first).bitcast();
        let (re, im) = unzip(first, u8x64::from_slice(simd, second).bitcast());
        Complex { re, im }
    }

    #[inline(always)]
    fn store<S: Simd>(lanes: Lanes<Self, S>, bytes: &mut [u8]) {
        let (first, second) = zip(lanes.re, lanes.im);
        let (first_bytes, second_bytes) = bytes.split_at_mut(VECTOR_BYTES);
        first.to_bytes().store_slice(first_bytes);
        second.to_bytes().store_slice(second_bytes);
    }
}

impl<R: Real + Storage> Storage for Part<R> {
    const DTYPE: DType = R::DTYPE;
    type Compute = Self;

    #[inline(always)]
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> Lanes<Self, S> {
        in_order::<S, R::Vector<S>>(u8x64::from_slice(simd, bytes).bitcast())
    }

    #[inline(always)]
    fn store<S: Simd>(lanes: Lanes<Self, S>, bytes: &mut [u8]) {
        in_order(lanes).to_bytes().store_slice(bytes);
    }
}
