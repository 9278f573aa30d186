//! `max` and `min`, and so `any` and `all`, which are those of booleans.
//!
//! Each is the maximum of integer *ranks*, which order as the terms do: `-0` is below `+0`, and NaN
//! above everything. Inverting the bits of a rank reverses the order, and makes a minimum of it.

use bytemuck::{Pod, Zeroable};

use crate::cpu::stage::{Fold, Reducer, Total};
use crate::dtype::{DType, Family};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Greatest,
    Least,
}

pub fn reducer(end: End, dtype: DType) -> Option<Reducer> {
    Some(match dtype {
        DType::Complex64 | DType::Complex128 => return None,
        DType::Float64 => Extreme::<f64>::reducer(end, DType::Float64, dtype),
        _ if dtype.is_inexact() => Extreme::<f32>::reducer(end, DType::Float32, dtype),
        _ if dtype.size() == 1 => Extreme::<i8>::reducer(end, dtype, dtype),
        DType::UInt64 => Extreme::<i64>::reducer(end, dtype, dtype),
        _ => Extreme::<i64>::reducer(end, DType::Int64, dtype),
    })
}

trait Ranked: Pod + Send + Sync {
    type Rank: Pod + Ord + Send + Sync + std::ops::BitXor<Output = Self::Rank>;
    /// The sign bit alone, and every bit.
    const LOWEST: Self::Rank;
    const ONES: Self::Rank;

    /// With the bits of `flip` inverted, unless it is NaN.
    fn rank(self, flip: Self::Rank) -> Self::Rank;
    /// The bits of the term that has this rank.
    fn bits_of(rank: Self::Rank) -> Self::Rank;
}

macro_rules! ranked {
    ($($term:ty as $rank:ty: |$bits:ident| $reorder:expr, |$x:ident| $is_nan:expr;)*) => {$(
        impl Ranked for $term {
            type Rank = $rank;
            const LOWEST: $rank = <$rank>::MIN;
            const ONES: $rank = -1;

            #[inline(always)]
            fn rank(self, flip: $rank) -> $rank {
                let ($x, $bits): (_, $rank) = (self, bytemuck::cast(self));
                if $is_nan { <$rank>::MAX } else { $reorder ^ flip }
            }

            #[inline(always)]
            fn bits_of($bits: $rank) -> $rank {
                $reorder
            }
        }
    )*};
}

// Each reordering is its own inverse, and takes both ends of the ranks to a NaN.
ranked! {
    f32 as i32: |bits| bits ^ ((bits >> 31) & i32::MAX), |x| x.is_nan();
    f64 as i64: |bits| bits ^ ((bits >> 63) & i64::MAX), |x| x.is_nan();
    i8 as i8: |bits| bits, |_x| false;
    i64 as i64: |bits| bits, |_x| false;
}

#[derive(Clone, Copy)]
struct Extreme<T: Ranked> {
    flip: T::Rank,
    terms: DType,
}

impl<T: Ranked> Extreme<T> {
    fn reducer(end: End, terms: DType, dtype: DType) -> Reducer {
        let when = |condition, bits| if condition { bits } else { T::Rank::zeroed() };
        let unsigned = matches!(terms.family(), Family::Unsigned | Family::Bool);
        let flip = when(unsigned, T::LOWEST) ^ when(end == End::Least, T::ONES);
        Reducer::new(Self { flip, terms }, dtype)
    }
}

impl<T: Ranked> Fold for Extreme<T> {
    type Term = T;
    type Word = T::Rank;

    fn dtypes(self) -> (DType, DType) {
        match self.terms {
            // Any byte but 0 is true, and the cast of the result makes it 1.
            DType::Bool => (DType::Bool, DType::UInt8),
            terms => (terms, terms),
        }
    }

    #[inline(always)]
    fn identity(self) -> T::Rank {
        T::LOWEST
    }

    #[inline(always)]
    fn add(self, total: Total<Self>, term: T) -> Total<Self> {
        (total.0.max(term.rank(self.flip)), total.1)
    }

    #[inline(always)]
    fn merge(self, first: Total<Self>, second: Total<Self>) -> Total<Self> {
        (first.0.max(second.0), first.1)
    }

    #[inline(always)]
    fn finish(self, total: Total<Self>, _: usize) -> T::Rank {
        T::bits_of(total.0 ^ self.flip)
    }
}
