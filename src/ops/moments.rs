//! `Σ w`, `Σ w·x` and `Σ w·x²` in one loop, for a stage that does nothing else.
//!
//! `nonan._reductions` writes them as steps and folds, which [`joint_for`] recognises and the loop
//! repeats bit for bit. Any other stage, and any other back end, runs them as they are written.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use fearless_simd::{f64x8, prelude::*};

use super::statistics::unless_negative;
use super::sums::{halves, two_sum, whole_bundle};
use crate::cpu::Operand;
use crate::cpu::level::{self, Multiversioned};
use crate::cpu::stage::{AddJointly, BUNDLE, JOINT_SUMS, Joint, LaneWords};
use crate::cpu::streaming::prefetch_ahead;
use crate::dtype::DType;
use crate::simd::{Floats, Real};

const WEIGHTS: usize = 0;
const PRODUCTS: usize = 1;
const SQUARES: usize = 2;
const PRODUCT_ERRORS: usize = 3;
const SQUARE_ERRORS: usize = 4;

const HALF: usize = BUNDLE / 2;

/// The name of a step's op, empty if it is foreign; its dtype; and its arguments.
pub type StepOutline<'a> = (&'a str, DType, &'a [usize]);

/// `outputs` are steps, each with the name of its reduction.
pub fn joint_for(steps: &[StepOutline<'_>], outputs: &[(usize, &str)]) -> Option<Joint> {
    outputs
        .iter()
        .find_map(|&(step, _)| match *steps.get(step)? {
            ("mul_no_nan", DType::Float64, &[x, w]) => joint_on(steps, outputs, [x, w], false),
            ("wide_product", DType::Float64, &[x, w]) => joint_on(steps, outputs, [x, w], true),
            _ => None,
        })
}

fn joint_on(
    steps: &[StepOutline<'_>],
    outputs: &[(usize, &str)],
    [x, w]: [usize; 2],
    is_narrow: bool,
) -> Option<Joint> {
    let is_product = |step| steps.get(step) == Some(&("mul_no_nan", DType::Float64, &[x, w][..]));
    let mut sums: [Option<usize>; JOINT_SUMS] = [None; JOINT_SUMS];
    let is_loose = |output: usize| matches!(outputs[output].1, "loose_sum" | "loose_residual");
    for (output, &(step, fold)) in outputs.iter().enumerate() {
        let (name, dtype, args) = *steps.get(step)?;
        (dtype == DType::Float64 && (is_loose(output) || fold == "rough_sum")).then_some(())?;
        let sum = match (is_narrow, is_loose(output), name) {
            (true, _, "cast") if args == [w] => WEIGHTS,
            (true, false, "wide_product") if args == [x, w] => PRODUCTS,
            (true, false, "wide_square") if args == [x, w] => SQUARES,
            (false, true, _) if step == w => WEIGHTS,
            (false, true, _) if is_product(step) => PRODUCTS,
            (false, true, "mul_no_nan") if args[0] == x && is_product(args[1]) => SQUARES,
            (false, false, "product_error") if args == [x, w] => PRODUCT_ERRORS,
            (false, false, "square_error") if args == [x, w] => SQUARE_ERRORS,
            _ => return None,
        };
        // Only the loose folds of one step share their totals.
        let first = *sums[sum].get_or_insert(output);
        let shares = is_loose(first) && is_loose(output) && outputs[first].0 == step;
        (first == output || shares).then_some(())?;
    }
    let has_squares = sums[SQUARES].or(sums[SQUARE_ERRORS]).is_some();
    let add: AddJointly = match (is_narrow, sums[WEIGHTS].is_some_and(is_loose), has_squares) {
        (true, false, false) => add::<f32, false, false>,
        (true, false, true) => add::<f32, false, true>,
        (true, true, _) => add::<f32, true, true>,
        (false, _, false) => add::<f64, true, false>,
        (false, _, true) => add::<f64, true, true>,
    };
    let (w, skips_nan) = match *steps.get(w)? {
        ("skip_nan", _, &[beside, given]) if beside == x => (given, true),
        _ => (w, false),
    };
    Some(Joint {
        add,
        skips_nan,
        operands: [x, w],
        is_wide: !is_narrow,
        outputs: sums,
    })
}

unsafe fn add<R: Real, const LOOSE_WEIGHTS: bool, const WITH_SQUARES: bool>(
    operands: [Operand; 2],
    len: usize,
    skips_nan: bool,
    sums: &mut [LaneWords; JOINT_SUMS],
) {
    level::dispatch(&mut Moments::<R, LOOSE_WEIGHTS, WITH_SQUARES> {
        operands,
        len,
        skips_nan,
        sums,
        element: PhantomData,
    });
}

/// Made only by [`add`], so the conditions of [`AddJointly`] hold.
struct Moments<'a, R, const LOOSE_WEIGHTS: bool, const WITH_SQUARES: bool> {
    operands: [Operand; 2],
    len: usize,
    skips_nan: bool,
    sums: &'a mut [LaneWords; JOINT_SUMS],
    element: PhantomData<R>,
}

/// The two words of each sum, for half the lanes.
type Sums<S> = [[f64x8<S>; 2]; JOINT_SUMS];

impl<R: Real, const LOOSE_WEIGHTS: bool, const WITH_SQUARES: bool> Multiversioned
    for &mut Moments<'_, R, LOOSE_WEIGHTS, WITH_SQUARES>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut sums: [Sums<S>; 2] = [[[f64x8::splat(simd, 0.0); 2]; JOINT_SUMS]; 2];
        for (sum, words) in self.sums.iter().enumerate() {
            for (word, lanes) in words.iter().enumerate() {
                [sums[0][sum][word], sums[1][sum][word]] = halves(simd, lanes);
            }
        }
        let ([x, w], whole) = (self.operands, self.len - self.len % BUNDLE);
        // SAFETY: the operands have these elements.
        unsafe {
            let repeated = [x, w].map(|it| [it.start.cast::<R>().read(); BUNDLE]);
            let stream = |operand: Operand, repeated: *const [R; BUNDLE]| match operand.stride {
                0 => (repeated, 0),
                _ => (operand.start.cast_const().cast(), 1),
            };
            let (mut values, mut weights) = (stream(x, &repeated[0]), stream(w, &repeated[1]));
            for _ in 0..whole / BUNDLE {
                prefetch_ahead(values.0.cast(), size_of::<[R; BUNDLE]>());
                prefetch_ahead(weights.0.cast(), size_of::<[R; BUNDLE]>());
                self.add_bundle(simd, &*values.0, &*weights.0, &mut sums);
                (values.0, weights.0) = (values.0.add(values.1), weights.0.add(weights.1));
            }
            if whole < self.len {
                // Filled up with elements of no weight, which change no sum.
                let mut last = [[R::nearest(0.0); BUNDLE]; 2];
                for i in whole..self.len {
                    last[0][i % BUNDLE] = x.element(i).cast::<R>().read();
                    last[1][i % BUNDLE] = w.element(i).cast::<R>().read();
                }
                self.add_bundle(simd, &last[0], &last[1], &mut sums);
            }
        }
        for (sum, words) in self.sums.iter_mut().enumerate() {
            for (word, lanes) in words.iter_mut().enumerate() {
                *lanes = whole_bundle([sums[0][sum][word], sums[1][sum][word]]);
            }
        }
    }
}

impl<R: Real, const LOOSE_WEIGHTS: bool, const WITH_SQUARES: bool>
    Moments<'_, R, LOOSE_WEIGHTS, WITH_SQUARES>
{
    #[inline(always)]
    fn add_bundle<S: Simd>(
        &self,
        simd: S,
        x: &[R; BUNDLE],
        w: &[R; BUNDLE],
        sums: &mut [Sums<S>; 2],
    ) {
        self.add_terms(widened(simd, x), widened(simd, w), &mut sums[0]);
        self.add_terms(
            widened(simd, &x[HALF..]),
            widened(simd, &w[HALF..]),
            &mut sums[1],
        );
    }

    #[inline(always)]
    fn add_terms<S: Simd>(&self, x: f64x8<S>, w: f64x8<S>, sums: &mut Sums<S>) {
        let is_wide = size_of::<R>() == size_of::<f64>();
        let w = if self.skips_nan {
            w.zero_where(x.is_nan())
        } else {
            w
        };
        let x = x.zero_where(w.is_zero());
        let product = x * w;
        add_to(&mut sums[WEIGHTS], w, LOOSE_WEIGHTS);
        add_to(&mut sums[PRODUCTS], product, is_wide);
        if WITH_SQUARES {
            let square = if is_wide {
                x * product
            } else {
                unless_negative(w, x * product)
            };
            add_to(&mut sums[SQUARES], square, is_wide);
        }
        if is_wide {
            let error = x.fma(w, -product);
            sums[PRODUCT_ERRORS][0] += error;
            if WITH_SQUARES {
                let error = x.fma(error, x.fma(product, -(x * product)));
                sums[SQUARE_ERRORS][0] += unless_negative(w, error);
            }
        }
    }
}

#[inline(always)]
fn widened<S: Simd, R: Real>(simd: S, values: &[R]) -> f64x8<S> {
    let mut wide = [0.0; HALF];
    for (wide, &value) in wide.iter_mut().zip(&values[..HALF]) {
        *wide = value.into();
    }
    wide.simd_into(simd)
}

#[inline(always)]
fn add_to<S: Simd>([high, low]: &mut [f64x8<S>; 2], term: f64x8<S>, is_loose: bool) {
    let (sum, error) = two_sum(*high, term);
    *high = sum;
    if is_loose {
        *low += error;
    }
}
