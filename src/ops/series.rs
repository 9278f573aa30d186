//! The states that groups and windows can take, by the names of their results.

use super::comoments::{self, ComomentsIn};
use super::exponentials::{Logsumexp, Maximum};
use super::moments::{MOMENTS, MomentsIn};
use super::weighted_sums::SumsIn;
use crate::cpu::series::{Method, RowKernels};
use crate::cpu::stage::{Aggregation, Options};
use crate::math::extended::{InDouble, InSingle};

const MASKED: bool = true;

/// `has_mask` says that the weights are Boolean, or absent.
pub fn method(name: &str, options: &Options, has_mask: bool, decays: bool) -> Option<Method> {
    // One word has no check of its range, which a weight that decays may leave.
    let (is_single, has_mask) = (options.is_narrow && !decays, has_mask && !decays);
    let (quick, scaled) = match name {
        "sum" if is_single => plain::<SumsIn<InSingle, false>>(),
        "sum" => decaying::<SumsIn<InDouble, false>>(),
        "mean" if is_single => plain::<SumsIn<InSingle, true>>(),
        "mean" if has_mask => plain::<SumsIn<InDouble<MASKED>, true>>(),
        "mean" => decaying::<SumsIn<InDouble, true>>(),
        "logsumexp" => (None, scaled::<Logsumexp>()),
        "max" => (None, RowKernels::of::<Maximum, false, false>()),
        _ if comoments::RESULTS.contains(&name) => match options.reliability {
            true => decaying::<ComomentsIn<InDouble, true>>(),
            false => decaying::<ComomentsIn<InDouble, false>>(),
        },
        _ if MOMENTS.results.contains(&name) => match (options.reliability, is_single, has_mask) {
            (true, ..) => decaying::<MomentsIn<InDouble, true>>(),
            (_, true, true) => plain::<MomentsIn<InSingle<MASKED>, false>>(),
            (_, true, false) => plain::<MomentsIn<InSingle, false>>(),
            (_, false, true) => plain::<MomentsIn<InDouble<MASKED>, false>>(),
            (_, false, false) => decaying::<MomentsIn<InDouble, false>>(),
        },
        _ => return None,
    };
    // The other states have one result each.
    let among = |names: &[&str]| names.iter().position(|it| *it == name);
    let result = among(comoments::RESULTS).or(among(MOMENTS.results));
    Some(Method {
        quick,
        scaled,
        result: result.unwrap_or(0),
    })
}

fn plain<A: Aggregation>() -> (Option<RowKernels>, RowKernels) {
    (Some(RowKernels::of::<A, true, false>()), scaled::<A>())
}

fn decaying<A: Aggregation>() -> (Option<RowKernels>, RowKernels) {
    (Some(RowKernels::of::<A, true, true>()), scaled::<A>())
}

fn scaled<A: Aggregation>() -> RowKernels {
    RowKernels::of::<A::Scaled, false, true>()
}
