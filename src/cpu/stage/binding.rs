//! What one call gives a stage: its arrays, and the program that makes the call.
#![allow(unsafe_code)]

use super::{Error, Few, Source, Stage, require};
use crate::cpu::Strided;

/// What a call needs from the program that makes it.
pub trait Host: Sync {
    /// Called now and then by every thread; an error stops the call.
    fn poll(&self) -> Result<(), Error>;

    /// Runs a task on this thread, with whatever the host's own routines need around it.
    fn supervise(&self, task: &mut (dyn FnMut() -> Result<(), Error> + Send)) -> Result<(), Error>;
}

/// An array's first element, and its stride in each dimension of a stage.
pub(super) struct View {
    pub start: *mut u8,
    pub strides: Few<isize>,
}

/// A stage and its producers with the arrays of one call.
pub struct Binding<'a> {
    pub stage: &'a Stage,
    /// One for each input that is an array.
    pub(super) views: Vec<Option<View>>,
    pub(super) producers: Vec<Binding<'a>>,
}

// SAFETY: the arrays are only read, and only under the conditions of `Binding::run`.
unsafe impl Sync for Binding<'_> {}

impl<'a> Binding<'a> {
    pub fn new<'b>(
        stage: &'a Stage,
        array: &impl Fn(usize) -> Option<Strided<'b>>,
    ) -> Result<Self, Error> {
        let mut views = Vec::with_capacity(stage.sources.len());
        for (source, &dtype) in stage.sources.iter().zip(&stage.program.inputs) {
            let Source::Array(number) = *source else {
                views.push(None);
                continue;
            };
            let array = array(number).filter(|array| array.dtype == dtype);
            let array = array.ok_or(Error::Changed("dtype"))?;
            require(array.shape.len() == array.strides.len(), "bad strides")?;
            views.push(Some(View {
                start: array.start,
                strides: stage.strides_of(&array)?,
            }));
        }
        let producers = stage.producers.iter().map(|it| Self::new(&it.stage, array));
        Ok(Self {
            stage,
            views,
            producers: producers.collect::<Result<_, _>>()?,
        })
    }
}
