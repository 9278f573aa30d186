//! The one table of ops. Python's ops are made from it, and the tests' lists.

use super::Accuracy::{ExactIfReal, Faithful, FourUlp, Gamma, Prescribed, TwoUlp};
use super::ComplexOperands::{Defined, LeftToNumpy, Refused};
use super::Kind::{Comparison, Layout, Leaf, Plain, Step};
use super::Terms::{Inexact, Truths, Unchanged, Widened};
use super::arithmetic::{Add, Divide, Maximum, Minimum, Multiply, Subtract};
use super::chain_rule::{ChainProduct, ChainQuotient, LogOfRatio};
use super::complex::{ComplexAbs, ComplexDivSmith, ImaginaryPart, RealPart};
use super::extremes::{self, End::Greatest, End::Least};
use super::guarded::{DivNoNan, DivOr, MulNoNan, ReciprocalNoNan, Xdivy};
use super::kernels::{
    FROM_PARTS, MASKED_PRODUCTS, QUOTIENTS_OF_COUNTS, SELECTIONS, WIDE_PRODUCT, WRAPPING_PRODUCTS,
    complex, complex_to_real, double, real, working,
};
use super::logs::{Entr, KlDiv, RelEntr, Xlog1py, Xlogy};
use super::moments::MOMENTS;
use super::row::Kernels;
use super::statistics::{ExpBelow, Exponent, Ldexp, ProductError, SkipNan, WeightedSquare};
use super::sums::{self, Finish};
use super::weighted_sums::{MEAN, SUM};
use super::{Code, Op, excess};
use crate::cpu::Kernel;
use crate::cpu::kernel::mixed::Counts;
use crate::cpu::memory::cast;
use crate::cpu::stage::Opcode;

/// A ufunc, whose docstring is the file of its name.
macro_rules! function {
    ($name:literal, $promotion:literal, $kernels:expr) => {{
        let doc = include_str!(concat!("docstrings/", $name, ".txt"));
        Op::function($name, doc, $promotion, $kernels)
    }};
}

macro_rules! floating {
    ($function:ty, $arity:literal) => {
        &[
            &real::<$function, $arity>(),
            &complex::<$function, $arity>(),
        ]
    };
}

const PRODUCTS: Kernels = &[
    &WRAPPING_PRODUCTS,
    &real::<MulNoNan, 2>(),
    &complex::<MulNoNan, 2>(),
];
const LOGS: Kernels = floating!(Xlogy, 2);
const LOGS_OF_ONE_PLUS: Kernels = floating!(Xlog1py, 2);
const MODULI: Kernels = &[&complex_to_real::<ComplexAbs>()];

#[rustfmt::skip]
pub static TABLE: &[Op] = &[
    function!("mul_no_nan", "multiply", PRODUCTS).guard(1, "multiply")
        .mixed(&MASKED_PRODUCTS).opcode(Opcode::MulNoNan),
    function!("div_no_nan", "divide", floating!(DivNoNan, 2)).guard(1, "divide")
        .mixed(&QUOTIENTS_OF_COUNTS).opcode(Opcode::DivNoNan),
    function!("div_or", "divide", floating!(DivOr, 3)).guard(1, "divide").opcode(Opcode::DivOr),
    function!("reciprocal_no_nan", "divide", floating!(ReciprocalNoNan, 1)).guard(0, "divide"),
    function!("xdivy", "divide", floating!(Xdivy, 2)).guard(0, "divide")
        .mixed(&[Kernel::of::<Xdivy, Counts, f64>()]).opcode(Opcode::Xdivy),
    function!("xlogy", "divide", LOGS).guard(0, "times_log").accuracy(Faithful),
    function!("xlog1py", "divide", LOGS_OF_ONE_PLUS).guard(0, "times_log1p").accuracy(Faithful),
    function!("complex_div", "divide", &[&complex::<Divide, 2>()]),
    function!("complex_div_smith", "divide", &[&complex::<ComplexDivSmith, 2>()])
        .accuracy(Prescribed),
    function!("complex_abs", "divide", MODULI).accuracy(Faithful),
    function!("complex_from_parts", "divide", &[&FROM_PARTS]).complex(Refused),
    function!("entr", "divide", &[&real::<Entr, 1>()]).complex(Refused).accuracy(Faithful),
    function!("rel_entr", "divide", &[&real::<RelEntr, 2>()]).complex(Refused).accuracy(TwoUlp),
    function!("kl_div", "divide", &[&real::<KlDiv, 2>()]).complex(Refused).accuracy(FourUlp),

    Op::new("add", Plain, 2).kernels(&[&real::<Add, 2>()]).opcode(Opcode::Add),
    Op::new("subtract", Plain, 2).kernels(&[&real::<Subtract, 2>()]).opcode(Opcode::Subtract),
    Op::new("multiply", Plain, 2).kernels(floating!(Multiply, 2)).opcode(Opcode::Multiply),
    Op::new("divide", Plain, 2).kernels(floating!(Divide, 2)).opcode(Opcode::Divide),
    Op::new("negative", Plain, 1).opcode(Opcode::Negative),
    Op::new("absolute", Plain, 1).kernels(MODULI).accuracy(ExactIfReal).opcode(Opcode::Absolute),
    Op::new("conjugate", Plain, 1),
    Op::new("sqrt", Plain, 1).opcode(Opcode::Sqrt),
    Op::new("log", Plain, 1).code(Code::WithFactorOne(LOGS)).accuracy(Faithful),
    Op::new("log1p", Plain, 1).code(Code::WithFactorOne(LOGS_OF_ONE_PLUS)).accuracy(Faithful),
    Op::new("minimum", Plain, 2).kernels(&[&real::<Minimum, 2>()]).complex(Refused)
        .opcode(Opcode::Minimum),
    Op::new("maximum", Plain, 2).kernels(&[&real::<Maximum, 2>()]).complex(Refused)
        .opcode(Opcode::Maximum),
    Op::new("bitwise_and", Plain, 2),
    Op::new("bitwise_or", Plain, 2),
    Op::new("invert", Plain, 1),
    Op::new("isnan", Plain, 1),
    Op::new("isinf", Plain, 1),
    Op::new("isfinite", Plain, 1),

    Op::new("equal", Comparison, 2).opcode(Opcode::Equal),
    Op::new("not_equal", Comparison, 2).opcode(Opcode::NotEqual),
    Op::new("less", Comparison, 2).complex(LeftToNumpy).opcode(Opcode::Less),
    Op::new("less_equal", Comparison, 2).complex(LeftToNumpy).opcode(Opcode::LessEqual),
    Op::new("greater", Comparison, 2).complex(LeftToNumpy).opcode(Opcode::Greater),
    Op::new("greater_equal", Comparison, 2).complex(LeftToNumpy).opcode(Opcode::GreaterEqual),

    Op::of_numpy("floor_divide", 2),
    Op::of_numpy("remainder", 2),
    Op::of_numpy("fmod", 2),
    Op::of_numpy("left_shift", 2),
    Op::of_numpy("right_shift", 2),
    Op::of_numpy("bitwise_xor", 2),
    Op::of_numpy("logical_and", 2).complex(Defined),
    Op::of_numpy("logical_or", 2).complex(Defined),
    Op::of_numpy("logical_xor", 2).complex(Defined),
    Op::of_numpy("logical_not", 1).complex(Defined),
    Op::of_numpy("positive", 1).complex(Defined),
    Op::of_numpy("floor", 1),
    Op::of_numpy("ceil", 1),
    Op::of_numpy("trunc", 1),
    Op::of_numpy("rint", 1),
    Op::of_numpy("sign", 1),
    Op::of_numpy("square", 1).complex(Defined),
    Op::of_numpy("reciprocal", 1).complex(Defined),
    Op::of_numpy("exp", 1).complex(Defined).accuracy(Faithful),
    Op::of_numpy("exp2", 1).accuracy(Faithful),
    Op::of_numpy("expm1", 1).accuracy(Faithful),
    Op::of_numpy("log2", 1).accuracy(Faithful),
    Op::of_numpy("log10", 1).accuracy(Faithful),
    Op::of_numpy("power", 2).complex(Defined).accuracy(Faithful),
    Op::of_numpy("sin", 1).accuracy(Faithful),
    Op::of_numpy("cos", 1).accuracy(Faithful),
    Op::of_numpy("tan", 1).accuracy(Faithful),
    Op::of_numpy("arcsin", 1).accuracy(Faithful),
    Op::of_numpy("arccos", 1).accuracy(Faithful),
    Op::of_numpy("arctan", 1).accuracy(Faithful),
    Op::of_numpy("arctan2", 2).accuracy(Faithful),
    Op::of_numpy("sinh", 1).accuracy(Faithful),
    Op::of_numpy("cosh", 1).accuracy(Faithful),
    Op::of_numpy("tanh", 1).accuracy(Faithful),
    Op::of_numpy("arcsinh", 1).accuracy(Faithful),
    Op::of_numpy("arccosh", 1).accuracy(Faithful),
    Op::of_numpy("arctanh", 1).accuracy(Faithful),
    Op::of_scipy("expit", 1).accuracy(Faithful),
    Op::of_scipy("gammaln", 1).accuracy(Gamma),
    Op::of_scipy("digamma", 1).accuracy(Gamma),

    Op::new("where", Step, 3).kernels(&[&SELECTIONS]).opcode(Opcode::Where),
    Op::new("real", Step, 1).kernels(&[&complex_to_real::<RealPart>()]),
    Op::new("imag", Step, 1).kernels(&[&complex_to_real::<ImaginaryPart>()]),
    Op::new("cast", Step, 1).code(Code::Conversion(|from, to| Some(cast::between(from, to)))),
    Op::new("swap_bytes", Step, 1)
        .code(Code::Conversion(|from, to| (from == to).then(|| cast::swap_bytes(to)))),
    Op::new("chain_product", Step, 2).kernels(&[&working::<ChainProduct, 2>()])
        .opcode(Opcode::ChainProduct),
    Op::new("chain_quotient", Step, 2).kernels(&[&working::<ChainQuotient, 2>()])
        .opcode(Opcode::ChainQuotient),
    Op::new("log_of_ratio", Step, 2).kernels(&[&working::<LogOfRatio, 2>()]).accuracy(TwoUlp),
    // The guard is inside these kernels, and never fires where it was dropped.
    Op::new("times_log", Step, 2).kernels(LOGS).accuracy(Faithful),
    Op::new("times_log1p", Step, 2).kernels(LOGS_OF_ONE_PLUS).accuracy(Faithful),

    Op::new("exponent", Step, 1).kernels(&[&working::<Exponent, 1>()]),
    Op::new("ldexp", Step, 2).kernels(&[&working::<Ldexp, 2>()]),
    Op::new("exp_below", Step, 3).kernels(&[&working::<ExpBelow, 3>()]).accuracy(TwoUlp),
    Op::new("skip_nan", Step, 2).kernels(&[&working::<SkipNan, 2>()]),
    Op::new("wide_product", Step, 2).kernels(&[&[WIDE_PRODUCT]]),
    Op::new("product_error", Step, 2).kernels(&[&double::<ProductError, 2>()]),
    Op::new("weighted_square", Step, 3).kernels(&[&double::<WeightedSquare, 3>()])
        .accuracy(Faithful),

    Op::sum("sum", Widened, |dtype| sums::reducer(Finish::Sum, dtype)),
    Op::sum("mean", Inexact, |dtype| sums::reducer(Finish::Mean, dtype)),
    Op::sum("residual", Unchanged, |dtype| sums::reducer(Finish::Residual, dtype)),
    Op::sum("excess", Unchanged, excess::reducer).complex(Refused),
    Op::reduction("max", "max", Unchanged, |dtype| extremes::reducer(Greatest, dtype))
        .complex(Refused),
    Op::reduction("min", "min", Unchanged, |dtype| extremes::reducer(Least, dtype))
        .complex(Refused),
    Op::reduction("any", "max", Truths, |dtype| extremes::reducer(Greatest, dtype)),
    Op::reduction("all", "min", Truths, |dtype| extremes::reducer(Least, dtype)),

    Op::statistic("sum_of_products", SUM),
    Op::statistic("mean_of_products", MEAN),
    Op::statistic("moments", MOMENTS),

    Op::new("input", Leaf, 0),
    Op::new("scalar", Leaf, 0),
    Op::new("broadcast", Layout, 1),
    Op::new("view", Layout, 1),
];
