//! The arguments of a call, sorted into inputs, `out` and `where`.

use std::hint::black_box;

use pyo3::prelude::*;

use crate::cpu::MAX_INPUTS;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::dtype::DType;
use crate::python::arguments::{Argument, Given, Object, convert_scalar, is_named};

/// As in NumPy.
pub const ELEMENTS_WITH_GIL: usize = 500;

/// What each input is.
pub type Arguments<'a> = [Option<Argument<'a>>; MAX_INPUTS];

pub struct Call<'py> {
    pub ufunc: Object<'py, 'py>,
    pub inputs: &'py [Object<'py, 'py>],
    pub out: Option<&'py Object<'py, 'py>>,
    pub mask: Option<&'py Object<'py, 'py>>,
}

impl<'py> Call<'py> {
    #[inline(always)]
    pub fn parse(ufunc: Object<'py, 'py>, arity: usize, given: Given<'py>) -> Option<Self> {
        let (positional, named) = given.all.split_at(given.count);
        let (inputs, rest) = positional
            .split_at_checked(arity)
            .filter(|it| it.1.len() <= 1)?;
        let (mut out, mut mask) = (rest.first(), None);
        for (value, name) in named.iter().zip(given.names()) {
            let slot = match (is_named(name, c"out"), is_named(name, c"where")) {
                (true, _) => &mut out,
                (_, true) => &mut mask,
                _ => return None,
            };
            slot.replace(value).is_none().then_some(())?;
        }
        let out = out.filter(|it| !it.is_none());
        // Without `out`, a mask leaves elements as they were, which must not be in reused memory.
        (mask.is_none() || out.is_some()).then_some(Self {
            ufunc,
            inputs,
            out,
            mask,
        })
    }
}

/// [`convert_scalar`], whatever floating-point modes other code has left set.
#[inline(always)]
pub fn in_default_modes(from: DType, words: [u64; 2], to: DType) -> Option<[u64; 2]> {
    if from == to {
        return Some(words);
    }
    let _environment = DefaultFloatEnv::enter();
    // The compiler must not move the arithmetic out of those modes.
    black_box(convert_scalar(from, black_box(words), to))
}
