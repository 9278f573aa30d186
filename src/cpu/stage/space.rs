//! A stage: a program, the index space that it runs over, and where its inputs come from.

use std::ops::Range;
use std::sync::Arc;

use super::{Error, Few, Program, require};
use crate::cpu::Strided;
use crate::cpu::threads::pool;
use crate::dtype::DType;

/// A range of indices in each dimension.
pub type Region = Few<Range<usize>>;

/// Where an input comes from.
#[derive(Clone, Copy)]
pub enum Source {
    /// An array that each call supplies, under this number.
    Array(usize),
    Producer {
        producer: usize,
        output: usize,
    },
}

/// Another stage, computed piece by piece as this one needs it.
#[derive(Clone)]
pub struct Producer {
    pub stage: Arc<Stage>,
    /// For each axis of its results that is longer than 1, the axis of the reader that it is.
    pub follows: Vec<Option<usize>>,
}

impl Producer {
    /// The part of it that a block of its reader needs, once it is attached.
    pub(super) fn region_for(&self, block: &Region) -> Region {
        let range =
            |(follows, &len): (&Option<usize>, _)| follows.map_or(0..len, |it| block[it].clone());
        (self.follows.iter().zip(&self.stage.lens))
            .map(range)
            .collect()
    }
}

/// The *dimensions* of a stage are its axes longer or shorter than 1, in the order in which they
/// are walked: the outer kept ones, the reduced ones, and the inner kept ones. Results are packed in
/// the order of the kept dimensions.
#[derive(Clone)]
pub struct Stage {
    pub(super) program: Arc<Program>,
    pub(super) sources: Arc<[Source]>,
    /// With `follows` from dimension to dimension.
    pub(super) producers: Vec<Producer>,
    pub(super) lens: Few<usize>,
    pub(super) reduced: Range<usize>,
    /// The axis that each dimension is.
    axes: Few<usize>,
    shape: Few<usize>,
}

impl Stage {
    /// `order` lists the axes from the outermost in memory to the innermost.
    pub fn new(
        program: Program,
        shape: Vec<usize>,
        order: &[usize],
        reduced_axes: &[usize],
        sources: Vec<Source>,
        producers: Vec<Producer>,
    ) -> Result<Self, Error> {
        let mut sorted = order.to_vec();
        sorted.sort_unstable();
        require(sorted.into_iter().eq(0..shape.len()), "a bad order of axes")?;
        check_size(&shape)?;
        require(
            program.reduces() || reduced_axes.is_empty(),
            "axes without a sum",
        )?;

        let mut axes: Few<_> = order.iter().copied().filter(|&it| shape[it] != 1).collect();
        let is_reduced = |axis: &usize| reduced_axes.contains(axis);
        let end = axes
            .iter()
            .rposition(is_reduced)
            .map_or(axes.len(), |last| last + 1);
        axes[..end].sort_by_key(is_reduced);
        let start = axes.iter().position(is_reduced).unwrap_or(end);

        let mut stage = Self {
            program: Arc::new(program),
            sources: sources.into(),
            producers: Vec::new(),
            lens: axes.iter().map(|&axis| shape[axis]).collect(),
            reduced: start..end,
            axes,
            shape: shape.into(),
        };
        stage.producers = (producers.into_iter().map(|producer| stage.attach(producer)))
            .collect::<Result<_, _>>()?;
        stage.check_sources()?;
        Ok(stage)
    }

    /// The same stage with other lengths. `resize` must keep a length of 1, and give none.
    pub fn resized(&self, resize: &impl Fn(usize) -> usize) -> Result<Self, Error> {
        let shape: Few<_> = self.shape.iter().map(|&len| resize(len)).collect();
        let keeps_ones =
            (self.shape.iter().zip(&shape)).all(|(&old, &new)| (old == 1) == (new == 1));
        require(keeps_ones, "a length of 1 came or went")?;
        check_size(&shape)?;
        let mut stage = self.clone();
        for producer in &mut stage.producers {
            producer.stage = Arc::new(producer.stage.resized(resize)?);
        }
        stage.lens = self.axes.iter().map(|&axis| shape[axis]).collect();
        stage.shape = shape;
        Ok(stage)
    }

    fn attach(&self, Producer { stage, follows }: Producer) -> Result<Producer, Error> {
        let mut dimensions = vec![None; stage.axes.len()];
        for dimension in stage.kept() {
            let axis = follows.get(stage.axes[dimension]).copied().flatten();
            let ours = self.axes.iter().position(|&ours| Some(ours) == axis);
            let fits = ours.is_some_and(|ours| self.lens[ours] == stage.lens[dimension]);
            require(
                fits && !dimensions.contains(&ours),
                "a producer of another shape",
            )?;
            dimensions[dimension] = ours;
        }
        Ok(Producer {
            stage,
            follows: dimensions,
        })
    }

    fn check_sources(&self) -> Result<(), Error> {
        let inputs = &self.program.inputs;
        require(
            inputs.len() == self.sources.len(),
            "an input without a source",
        )?;
        for (source, input) in self.sources.iter().zip(inputs) {
            if let Source::Producer { producer, output } = *source {
                let outputs = self
                    .producers
                    .get(producer)
                    .map(|producer| &producer.stage.program.outputs);
                let given = outputs.and_then(|outputs| outputs.get(output));
                require(given == Some(input), "a producer of another type")?;
            }
        }
        Ok(())
    }

    pub(super) fn kept(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.reduced.start).chain(self.reduced.end..self.lens.len())
    }

    /// The number of elements in each output.
    pub fn result_len(&self) -> usize {
        self.kept().map(|dimension| self.lens[dimension]).product()
    }

    pub fn output_dtypes(&self) -> impl ExactSizeIterator<Item = DType> {
        self.program.outputs.iter().copied()
    }

    pub(super) fn whole(&self) -> Region {
        self.lens.iter().map(|&len| 0..len).collect()
    }

    /// Whether it, or a producer, has a step that must stay on the calling thread.
    fn has_external(&self) -> bool {
        self.program.has_external
            || self
                .producers
                .iter()
                .any(|producer| producer.stage.has_external())
    }

    /// The threads that pay, the caller included.
    pub fn threads(&self) -> usize {
        match self.picoseconds() / self.program.sizes.picoseconds_per_thread {
            useful if useful < 2 || self.has_external() => 1,
            useful => useful.min(pool::thread_count()),
        }
    }

    /// Roughly what the stage and its producers take on one core.
    pub fn picoseconds(&self) -> usize {
        let size: usize = self.lens.iter().product();
        let own = size.saturating_mul(self.program.picoseconds);
        let producers = self
            .producers
            .iter()
            .map(|producer| producer.stage.picoseconds());
        producers.fold(own.max(self.result_len()), usize::saturating_add)
    }

    /// The stride of `array` in each dimension, once it is broadcast to the stage's shape.
    pub(super) fn strides_of(&self, array: &Strided<'_>) -> Result<Few<isize>, Error> {
        let mut pairs = array.shape.iter().rev().zip(self.shape.iter().rev());
        let fits = array.shape.len() <= self.shape.len()
            && pairs.all(|(&given, &wanted)| given == wanted || given == 1);
        fits.then_some(()).ok_or(Error::Changed("shape"))?;
        let stride = |&axis: &usize| match (axis + array.shape.len()).checked_sub(self.shape.len())
        {
            Some(own) if array.shape[own] != 1 => array.strides[own],
            _ => 0,
        };
        Ok(self.axes.iter().map(stride).collect())
    }
}

fn check_size(shape: &[usize]) -> Result<(), Error> {
    let size = (shape.iter()).try_fold(1_usize, |size, &len| size.checked_mul(len.max(1)));
    (size.filter(|&it| it <= isize::MAX as usize).map(drop)).ok_or(Error::TooLarge)
}
