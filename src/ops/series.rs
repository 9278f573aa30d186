//! The states that groups and windows can take, by the names of their results.

use super::comoments::{self, ComomentsIn};
use super::exponentials::{Logsumexp, Maximum};
use super::moments::{MOMENTS, MomentsIn};
use super::weighted_sums::SumsIn;
use crate::cpu::series::{Method, RowKernels};
use crate::cpu::stage::{Aggregation, Options};
use crate::math::extended::{InDouble, InScaled, InSingle, Masked};

/// `has_mask` says that the weights are Boolean, or absent.
pub fn method(name: &str, options: &Options, has_mask: bool, decays: bool) -> Option<Method> {
    // One word has no check of its range, which a weight that decays may leave.
    let form = (options.is_narrow && !decays, has_mask && !decays);
    let among = |names: &[&str]| names.iter().position(|it| *it == name);
    let (quick, scaled, result) = match name {
        "sum" => (
            Some(sums::<false>(form.0)),
            scaled::<SumsIn<InScaled, false>>(),
            0,
        ),
        "mean" => (
            Some(match form {
                (false, true) => plain::<SumsIn<Masked<InDouble>, true>>(),
                (is_single, _) => sums::<true>(is_single),
            }),
            scaled::<SumsIn<InScaled, true>>(),
            0,
        ),
        "logsumexp" => (None, scaled::<Logsumexp>(), 0),
        "max" => (None, RowKernels::of::<Maximum, false, false>(), 0),
        "covariance" | "correlation" => {
            let quick = match options.reliability {
                true => decaying::<ComomentsIn<InDouble, true>>(),
                false => decaying::<ComomentsIn<InDouble, false>>(),
            };
            (
                Some(quick),
                scaled::<ComomentsIn<InScaled, true>>(),
                among(comoments::RESULTS)?,
            )
        }
        _ => {
            let quick = match (options.reliability, form) {
                (true, _) => decaying::<MomentsIn<InDouble, true>>(),
                (_, (true, true)) => plain::<MomentsIn<Masked<InSingle>, false>>(),
                (_, (true, false)) => plain::<MomentsIn<InSingle, false>>(),
                (_, (false, true)) => plain::<MomentsIn<Masked<InDouble>, false>>(),
                (_, (false, false)) => decaying::<MomentsIn<InDouble, false>>(),
            };
            (
                Some(quick),
                scaled::<MomentsIn<InScaled, true>>(),
                among(MOMENTS.results)?,
            )
        }
    };
    Some(Method {
        quick,
        scaled,
        result,
    })
}

fn sums<const IS_MEAN: bool>(is_single: bool) -> RowKernels {
    match is_single {
        true => plain::<SumsIn<InSingle, IS_MEAN>>(),
        false => decaying::<SumsIn<InDouble, IS_MEAN>>(),
    }
}

fn plain<A: Aggregation>() -> RowKernels {
    RowKernels::of::<A, true, false>()
}

fn decaying<A: Aggregation>() -> RowKernels {
    RowKernels::of::<A, true, true>()
}

fn scaled<A: Aggregation>() -> RowKernels {
    RowKernels::of::<A, false, true>()
}
