//! The ops: [`TABLE`] has a row for each, and the other files hold their code, a file a family.

/// Declares a lane function for every type with a bound: its cost in picoseconds, then its body,
/// which sees the level as `S` and the pass as `P`. One that names a pipeline is run in two phases.
macro_rules! lane_function {
    (
        $name:ident for $type:ident: $bound:path, $picoseconds:expr,
        |$simd:tt, $operands:tt: $inputs:ty $(, $pipeline:ident)?| -> $output:ty $body:block
    ) => {
        pub struct $name;

        impl<$type: $bound> $crate::cpu::LaneFunction<$inputs> for $name {
            type Output = $output;
            const PICOSECONDS: usize = $picoseconds;
            const PIPELINED: bool = !stringify!($($pipeline)?).is_empty();

            #[inline(always)]
            fn apply<S: fearless_simd::Simd, P: $crate::math::Pass>(
                $simd: S,
                $operands: <$inputs as $crate::math::Vectorized>::Lanes<S>,
                _pipeline: impl $crate::math::Pipeline<S>,
            ) -> Result<<$output as $crate::math::Vectorized>::Lanes<S>, P::GaveUp> {
                $(let $pipeline = _pipeline;)?
                let result = $body;
                Ok(result)
            }
        }
    };
}

mod arithmetic;
mod chain_rule;
#[cfg(feature = "python")]
mod comoments;
mod complex;
mod excess;
#[cfg(feature = "python")]
mod exponentials;
mod extremes;
mod guarded;
mod kernels;
mod logs;
mod moments;
mod row;
mod select;
// Only Python calls these, and they take a minute to compile.
#[cfg(feature = "python")]
mod series;
mod statistics;
mod sums;
mod table;
mod weighted_sums;

pub use moments::ROUNDING_OF_WEIGHTS;
pub use row::{Accuracy, Code, ComplexOperands, Kind, Op, Terms};
#[cfg(feature = "python")]
pub use series::method as series_method;
pub use table::TABLE;
