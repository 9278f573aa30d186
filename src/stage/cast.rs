//! Conversions between types, with NumPy's results.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice;

use fearless_simd::Simd;
use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::Element;
use crate::cpu::level::{self, Multiversioned};
use crate::dtype::{Bool, DType};

/// Maps packed, aligned, initialised elements to as many in other memory.
pub type Map = unsafe fn(input: *const u8, output: *mut u8, len: usize);

/// A byte order may be changed, or a type, but not both.
pub fn find(from: Element, to: Element) -> Option<Map> {
    if from.byte_swapped || to.byte_swapped {
        let is_swap = from.dtype == to.dtype && from.byte_swapped != to.byte_swapped;
        return is_swap.then(|| swap_for(from));
    }
    Some(match (from.dtype, from.unsigned) {
        (DType::Float16, _) if to.dtype == DType::Float32 => widen_halves,
        (DType::Float32, _) if to.dtype == DType::Float16 => narrow_to_halves,
        (DType::Bool, _) => converter::<Bool>(to),
        (DType::Integer(1), false) => converter::<i8>(to),
        (DType::Integer(2), false) => converter::<i16>(to),
        (DType::Integer(4), false) => converter::<i32>(to),
        (DType::Integer(_), false) => converter::<i64>(to),
        (DType::Integer(1), true) => converter::<u8>(to),
        (DType::Integer(2), true) => converter::<u16>(to),
        (DType::Integer(4), true) => converter::<u32>(to),
        (DType::Integer(_), true) => converter::<u64>(to),
        (DType::Float16, _) => converter::<f16>(to),
        (DType::BFloat16, _) => converter::<bf16>(to),
        (DType::Float32, _) => converter::<f32>(to),
        (DType::Float64, _) => converter::<f64>(to),
        (DType::Complex64, _) => converter::<[f32; 2]>(to),
        (DType::Complex128, _) => converter::<[f64; 2]>(to),
    })
}

/// Nearly every cast is to one of the first two, so only those are compiled for each level.
fn converter<F: Source>(to: Element) -> Map {
    match to.dtype {
        DType::Float32 => convert_vectorized::<F, f32>,
        DType::Float64 => convert_vectorized::<F, f64>,
        DType::Bool => convert::<F, Bool>,
        DType::Integer(1) => convert::<F, u8>,
        DType::Integer(2) => convert::<F, u16>,
        DType::Integer(4) => convert::<F, u32>,
        DType::Integer(_) => convert::<F, u64>,
        DType::Float16 => convert::<F, f16>,
        DType::BFloat16 => convert::<F, bf16>,
        DType::Complex64 => convert::<F, [f32; 2]>,
        DType::Complex128 => convert::<F, [f64; 2]>,
    }
}

#[inline(always)]
unsafe fn convert<F: Source, T: Target>(input: *const u8, output: *mut u8, len: usize) {
    for i in 0..len {
        // SAFETY: the conditions of `Map`.
        unsafe {
            let value = input.cast::<F>().add(i).read().value();
            output.cast::<T>().add(i).write(T::of(value));
        }
    }
}

unsafe fn convert_vectorized<F: Source, T: Target>(input: *const u8, output: *mut u8, len: usize) {
    struct Conversion<F, T>(*const u8, *mut u8, usize, PhantomData<(F, T)>);

    impl<F: Source, T: Target> Multiversioned for Conversion<F, T> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, _: S) {
            // SAFETY: made only below, from the arguments of a `Map`.
            unsafe { convert::<F, T>(self.0, self.1, self.2) }
        }
    }
    level::dispatch(Conversion::<F, T>(input, output, len, PhantomData));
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

fn swap_for(element: Element) -> Map {
    match (element.part().size(), element.parts()) {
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
        Self::from_f32(round_to_odd(f64::of(value)))
    }
}

/// `ml_dtypes` rounds twice here.
impl Target for bf16 {
    #[inline(always)]
    fn of(value: Value) -> Self {
        Self::from_f32(f32::of(value))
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

/// The `f32` whose rounding to a 16-bit float gives what rounding `value` would.
#[inline(always)]
pub fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let rounded_up = f64::from(nearest).abs() > value.abs();
    let inexact = f64::from(nearest) != value;
    f32::from_bits((nearest.to_bits() - u32::from(rounded_up)) | u32::from(inexact))
}
