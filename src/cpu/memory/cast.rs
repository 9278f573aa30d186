//! Conversions between types, with NumPy's results.
#![allow(unsafe_code)]

use std::slice;

use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::gather::by_size;
use crate::cpu::level::dispatch;
use crate::dtype::DType;
use crate::storage::Bool;

/// Maps packed, aligned, initialised elements to as many in other memory.
pub type Map = unsafe fn(input: *const u8, output: *mut u8, len: usize);

/// The cast from one type to another, which rounds once.
pub fn between(from: DType, to: DType) -> Map {
    if from == to {
        return by_size!(from.size(), |T| copy::<T> as Map);
    }
    match from {
        DType::Float16 if to == DType::Float32 => widen_halves,
        DType::Float32 if to == DType::Float16 => narrow_to_halves,
        DType::Bool => converter::<Bool>(to),
        DType::Int8 => converter::<i8>(to),
        DType::Int16 => converter::<i16>(to),
        DType::Int32 => converter::<i32>(to),
        DType::Int64 => converter::<i64>(to),
        DType::UInt8 => converter::<u8>(to),
        DType::UInt16 => converter::<u16>(to),
        DType::UInt32 => converter::<u32>(to),
        DType::UInt64 => converter::<u64>(to),
        DType::Float16 => converter::<f16>(to),
        DType::BFloat16 => converter::<bf16>(to),
        DType::Float32 => converter::<f32>(to),
        DType::Float64 => converter::<f64>(to),
        DType::Complex64 => converter::<[f32; 2]>(to),
        DType::Complex128 => converter::<[f64; 2]>(to),
    }
}

/// One element, which is at the start of its words.
#[inline]
pub fn one(from: DType, words: [u64; 2], to: DType) -> [u64; 2] {
    let mut converted = [0; 2];
    // SAFETY: both are aligned, and as large as an element of any type.
    unsafe { between(from, to)(words.as_ptr().cast(), converted.as_mut_ptr().cast(), 1) };
    converted
}

/// Nearly every cast is to one of the first five, so only those are compiled for each level.
fn converter<F: Source>(to: DType) -> Map {
    match to {
        DType::Float32 => convert_vectorized::<F, f32>,
        DType::Float64 => convert_vectorized::<F, f64>,
        DType::Complex64 => convert_vectorized::<F, [f32; 2]>,
        DType::Complex128 => convert_vectorized::<F, [f64; 2]>,
        DType::Int64 | DType::UInt64 => convert_vectorized::<F, u64>,
        DType::Bool => convert::<F, Bool>,
        DType::Int8 | DType::UInt8 => convert::<F, u8>,
        DType::Int16 | DType::UInt16 => convert::<F, u16>,
        DType::Int32 | DType::UInt32 => convert::<F, u32>,
        DType::Float16 => convert::<F, f16>,
        DType::BFloat16 => convert::<F, bf16>,
    }
}

unsafe fn copy<T>(input: *const u8, output: *mut u8, len: usize) {
    // SAFETY: the conditions of `Map`.
    unsafe { output.copy_from_nonoverlapping(input, len * size_of::<T>()) }
}

#[inline(always)]
unsafe fn convert<F: Source, T: Target>(input: *const u8, output: *mut u8, len: usize) {
    debug_assert!(input.cast::<F>().is_aligned() && output.cast::<T>().is_aligned());
    for i in 0..len {
        // SAFETY: the conditions of `Map`.
        unsafe {
            let value = input.cast::<F>().add(i).read().value();
            output.cast::<T>().add(i).write(T::of(value));
        }
    }
}

unsafe fn convert_vectorized<F: Source, T: Target>(input: *const u8, output: *mut u8, len: usize) {
    // SAFETY: the conditions of `Map`.
    unsafe { dispatch!(|_simd| convert::<F, T>(input, output, len)) }
}

unsafe fn widen_halves(input: *const u8, output: *mut u8, len: usize) {
    // SAFETY: the conditions of `Map`.
    let (halves, singles) = unsafe { slices::<f16, f32>(input, output, len) };
    halves.convert_to_f32_slice(singles);
}

unsafe fn narrow_to_halves(input: *const u8, output: *mut u8, len: usize) {
    // SAFETY: the conditions of `Map`.
    let (singles, halves) = unsafe { slices::<f32, f16>(input, output, len) };
    halves.convert_from_f32_slice(singles);
}

unsafe fn slices<'a, F, T>(
    input: *const u8,
    output: *mut u8,
    len: usize,
) -> (&'a [F], &'a mut [T]) {
    // SAFETY: the conditions of `Map`; the output is initialised before it is borrowed.
    unsafe {
        output.cast::<T>().write_bytes(0, len);
        (
            slice::from_raw_parts(input.cast(), len),
            slice::from_raw_parts_mut(output.cast(), len),
        )
    }
}

/// Reverses the bytes of each part.
pub fn swap_bytes(dtype: DType) -> Map {
    match (dtype.part().size(), dtype.parts()) {
        (1, _) => swap::<1, 1>,
        (2, _) => swap::<2, 1>,
        (4, 1) => swap::<4, 1>,
        (4, _) => swap::<4, 2>,
        (_, 1) => swap::<8, 1>,
        (_, _) => swap::<8, 2>,
    }
}

unsafe fn swap<const SIZE: usize, const PARTS: usize>(from: *const u8, to: *mut u8, len: usize) {
    for i in 0..len * PARTS {
        // SAFETY: the conditions of `Map`.
        unsafe {
            let mut bytes = from.cast::<[u8; SIZE]>().add(i).read();
            bytes.reverse();
            to.cast::<[u8; SIZE]>().add(i).write(bytes);
        }
    }
}

/// Holds any element exactly, so that a cast rounds once. Inlining leaves a direct conversion.
#[derive(Clone, Copy)]
enum Value {
    Small(i32),
    Signed(i64),
    Unsigned(u64),
    Single(f32),
    Double(f64),
    Complex(f64, f64),
}

impl Value {
    /// The `f32` whose rounding to a 16-bit float gives what rounding this would.
    #[inline(always)]
    fn rounded_to_odd(self) -> f32 {
        let double = match self {
            Self::Single(single) => return single,
            Self::Signed(x) => with_sticky_bit(x.unsigned_abs()).copysign(x as f64),
            Self::Unsigned(x) => with_sticky_bit(x),
            _ => f64::of(self),
        };
        let nearest = double as f32;
        let rounded_up = f64::from(nearest).abs() > double.abs();
        let inexact = f64::from(nearest) != double;
        f32::from_bits((nearest.to_bits() - u32::from(rounded_up)) | u32::from(inexact))
    }
}

/// Exact if it fits; else the bits that do not are gathered into the last that does.
#[inline(always)]
fn with_sticky_bit(x: u64) -> f64 {
    const LOST: u64 = (1 << (u64::BITS - f64::MANTISSA_DIGITS)) - 1;
    match x >> f64::MANTISSA_DIGITS {
        0 => x as f64,
        _ => ((x | ((x & LOST) + LOST)) & !LOST) as f64,
    }
}

trait Source {
    fn value(self) -> Value;
}

macro_rules! sources {
    ($($($source:ty),* => |$x:ident| $value:expr;)*) => {$($(
        impl Source for $source {
            #[inline(always)]
            fn value(self) -> Value {
                let $x = self;
                $value
            }
        }
    )*)*};
}

sources! {
    Bool => |x| Value::Small((x.0 != 0).into());
    i8, i16, u8, u16 => |x| Value::Small(x.into());
    i32 => |x| Value::Small(x);
    u32 => |x| Value::Signed(x.into());
    i64 => |x| Value::Signed(x);
    u64 => |x| Value::Unsigned(x);
    f16 => |x| Value::Single(x.to_f32());
    bf16 => |x| Value::Single(f32::from_bits(u32::from(x.to_bits()) << 16));
    f32 => |x| Value::Single(x);
    f64 => |x| Value::Double(x);
    [f32; 2] => |x| Value::Complex(x[0].into(), x[1].into());
    [f64; 2] => |x| Value::Complex(x[0], x[1]);
}

trait Target {
    fn of(value: Value) -> Self;
}

macro_rules! targets {
    ($($($target:ty),* => |$x:ident| $from_float:expr;)*) => {$($(
        impl Target for $target {
            #[inline(always)]
            #[allow(clippy::unnecessary_cast)]
            fn of(value: Value) -> Self {
                match value {
                    Value::Small($x) => $x as Self,
                    Value::Signed($x) => $x as Self,
                    Value::Unsigned($x) => $x as Self,
                    Value::Single($x) => ($from_float) as Self,
                    Value::Double($x) | Value::Complex($x, _) => ($from_float) as Self,
                }
            }
        }
    )*)*};
}

// Integers wrap, so signed ones need no code of their own. What NumPy gives for a float that is
// out of range depends on the machine.
targets! {
    f32, f64 => |x| x;
    u8, u16, u32, u64 => |x| if x < 0.0 { x as i64 as u64 } else { x as u64 };
}

impl Target for Bool {
    #[inline(always)]
    fn of(value: Value) -> Self {
        Self(u8::from(<[f64; 2]>::of(value) != [0.0; 2]))
    }
}

impl Target for f16 {
    #[inline(always)]
    fn of(value: Value) -> Self {
        Self::from_f32(value.rounded_to_odd())
    }
}

impl Target for bf16 {
    #[inline(always)]
    fn of(value: Value) -> Self {
        Self::from_f32(value.rounded_to_odd())
    }
}

impl<R: Target> Target for [R; 2] {
    #[inline(always)]
    fn of(value: Value) -> Self {
        let imaginary = match value {
            Value::Complex(_, imaginary) => imaginary,
            _ => 0.0,
        };
        [R::of(value), R::of(Value::Double(imaginary))]
    }
}
