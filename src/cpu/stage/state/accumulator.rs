//! Takes a unit through its sweeps, and keeps the states that segments of a row leave.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

use super::kernels::Conclusion;
use super::layout::{Layout, Run, Tile};
use super::{Kernels, Options, Statistic};
use crate::cpu::Operand;
use crate::cpu::memory::cast;
use crate::cpu::stage::accumulator::{Accumulate, Groups};
use crate::cpu::stage::{Error, Reducer, require, reset, resize};
use crate::dtype::DType;
use crate::math::extended::{LANES, Word};
use crate::simd::{Real, pow2};

const ZEROS: Word = [0.0; LANES];

impl Reducer {
    /// Of values, weights and a `fill`, which is one `f64`. `wanted` has results with their dtypes.
    pub fn of_states(
        statistic: Statistic,
        options: Options,
        wanted: &[(usize, DType)],
    ) -> Result<Self, Error> {
        let exists = |it: &(usize, DType)| it.0 < statistic.results.len() + statistic.words.len();
        require(
            !wanted.is_empty() && wanted.iter().all(exists),
            "no such result",
        )?;
        let (quick, scaled) = (statistic.kernels)(&options);
        let results = Vec::from_iter(wanted.iter().map(|it| it.1));
        let task = Arc::new(Task {
            quick,
            scaled,
            results: statistic.results.len(),
            wanted: wanted
                .iter()
                .map(|it| (it.0, half_of_least(it.1)))
                .collect(),
            dtypes: results.clone(),
        });
        let (terms, new): (_, fn(_, _) -> _) = match options.is_narrow {
            true => (DType::Float32, States::<f32>::boxed),
            false => (DType::Float64, States::<f64>::boxed),
        };
        Ok(Self {
            operands: vec![terms, terms, DType::Float64],
            results,
            has_states: true,
            start: Arc::new(move || new(Arc::clone(&task), options)),
        })
    }
}

struct Task {
    quick: Kernels,
    scaled: Kernels,
    /// How many the statistic has, before its words.
    results: usize,
    wanted: Vec<(usize, f64)>,
    dtypes: Vec<DType>,
}

struct States<R> {
    task: Arc<Task>,
    options: Options,
    layout: Layout,
    /// Whether its states are merged with others, or handed out, before anything is finished.
    keeps_states: bool,
    is_second_sweep: bool,
    seen: usize,
    /// The addresses of the last tile's values and weights.
    last_starts: [usize; 2],
    rooms: [Vec<R>; 2],
    states: Vec<Word>,
    /// The states again, with the parts of each vector of results together.
    by_result: Vec<Word>,
    hard: Vec<u8>,
    /// For each vector of states; empty in the first sweep.
    has_hard_lanes: Vec<bool>,
    /// The wanted results, or scaled states; then those of `segments` in turn for each vector.
    output: Vec<Word>,
    segments: usize,
}

impl<R: Real + Send> States<R> {
    fn boxed(task: Arc<Task>, options: Options) -> Box<dyn Accumulate> {
        Box::new(Self {
            task,
            options,
            layout: Layout::default(),
            keeps_states: false,
            is_second_sweep: false,
            seen: 0,
            last_starts: [0; 2],
            rooms: [Vec::new(), Vec::new()],
            states: Vec::new(),
            by_result: Vec::new(),
            hard: Vec::new(),
            has_hard_lanes: Vec::new(),
            output: Vec::new(),
            segments: 1,
        })
    }

    fn kernels(&self) -> Kernels {
        match self.is_second_sweep {
            true => self.task.scaled,
            false => self.task.quick,
        }
    }

    fn begin_sweep(&mut self, is_second: bool) -> Result<(), Error> {
        (self.is_second_sweep, self.seen) = (is_second, 0);
        let len = self.layout.state_vectors() * self.kernels().words;
        reset(&mut self.states, len, ZEROS)
    }

    fn group_by_result(&mut self, words: usize) -> Result<(), Error> {
        let (parts, step) = (self.layout.parts, self.layout.columns);
        reset(
            &mut self.by_result,
            self.layout.result_vectors() * parts * words,
            ZEROS,
        )?;
        for (result, first) in self.layout.first_lanes().enumerate() {
            let targets = &mut self.by_result[result / LANES * parts * words..][..parts * words];
            for (part, target) in targets.chunks_exact_mut(words).enumerate() {
                let lane = first + part * step;
                for (target, source) in target.iter_mut().zip(&self.states[lane / LANES * words..])
                {
                    target[result % LANES] = source[lane % LANES];
                }
            }
        }
        Ok(())
    }

    fn mark_hard_states(&mut self) -> Result<(), Error> {
        reset(&mut self.has_hard_lanes, self.layout.state_vectors(), false)?;
        if self.layout.parts == 1 {
            let pairs = self.has_hard_lanes.iter_mut().zip(&self.hard);
            pairs.for_each(|(mark, &lanes)| *mark = lanes != 0);
            return Ok(());
        }
        for (result, first) in self.layout.first_lanes().enumerate() {
            if self.hard[result / LANES] >> (result % LANES) & 1 == 1 {
                for part in 0..self.layout.parts {
                    self.has_hard_lanes[(first + part * self.layout.columns) / LANES] = true;
                }
            }
        }
        Ok(())
    }

    /// The lane of each result in turn.
    fn result_lanes(&self) -> impl Iterator<Item = usize> + use<R> {
        let (results, run) = (self.layout.results(), self.layout.run_of_results().max(1));
        (0..results).map(move |it| it / run * run.next_multiple_of(LANES) + it % run)
    }
}

impl<R: Real + Send> Accumulate for States<R> {
    fn begin(&mut self, shape: Groups) -> Result<(), Error> {
        let wants_words = self.task.wanted.iter().any(|it| it.0 >= self.task.results);
        (self.layout, self.keeps_states) = (Layout::of(shape), shape.is_partial || wants_words);
        self.has_hard_lanes.clear();
        self.begin_sweep(false)
    }

    unsafe fn add(&mut self, operands: &[Operand], len: usize, _: bool) -> Result<(), Error> {
        let (elements, sweep) = (self.seen..self.seen + len, self.kernels().sweep);
        self.seen += len;
        // SAFETY: the caller's conditions.
        self.options.fill = unsafe { operands[2].start.cast::<f64>().read() };
        let wanted = &self.has_hard_lanes[..];
        if self.is_second_sweep
            && !wanted[self.layout.vectors_for(elements.clone())].contains(&true)
        {
            return Ok(());
        }
        // The processor does not foresee a jump to another row, so the tile after it is prefetched.
        let starts = [operands[0].start.addr(), operands[1].start.addr()];
        let last_starts = std::mem::replace(&mut self.last_starts, starts);
        let leads = [0, 1].map(|it| match self.layout.has_few_rows(len) {
            Some(true) => operands[it].stride * len as isize,
            Some(false) => starts[it].wrapping_sub(last_starts[it]) as isize,
            None => 0,
        });
        let (states, options) = (&mut self.states[..], &self.options);
        // SAFETY: the caller's conditions, by which a tile's runs are readable and of type `R`.
        let sweep = &mut |run: &Run| unsafe { sweep(states, run, wanted, leads, options) };
        let mut tile = Tile {
            layout: self.layout,
            elements,
            operands: [operands[0], operands[1]],
            rooms: &mut self.rooms,
            sweep,
        };
        // SAFETY: the caller's conditions.
        unsafe { tile.deal() }
    }

    fn end_sweep(&mut self) -> Result<bool, Error> {
        let kernels = self.kernels();
        let vectors = self.layout.result_vectors();
        let parts = self.layout.parts;
        if parts > 1 {
            self.group_by_result(kernels.words)?;
        }
        let (wanted, words) = match self.keeps_states {
            true => (&[][..], self.task.scaled.words),
            false => (&self.task.wanted[..], self.task.wanted.len()),
        };
        resize(&mut self.output, vectors * words, ZEROS)?;
        resize(&mut self.hard, vectors, 0)?;
        (kernels.conclude)(Conclusion {
            states: if parts > 1 {
                &self.by_result
            } else {
                &self.states
            },
            parts,
            run: self.layout.run(),
            options: &self.options,
            hard: &mut self.hard,
            wanted,
            results: self.task.results,
            output: &mut self.output,
        });
        let needs_another =
            !self.is_second_sweep && self.hard.iter().fold(0, |all, it| all | it) != 0;
        if needs_another {
            self.mark_hard_states()?;
            self.begin_sweep(true)?;
        }
        Ok(needs_another)
    }

    fn begin_segments(&mut self, segments: usize, results: usize) -> Result<(), Error> {
        self.layout = Layout::of(Groups {
            count: 1,
            columns: results,
            ..Groups::default()
        });
        (self.keeps_states, self.segments) = (true, segments);
        let len = self.layout.result_vectors() * segments * self.task.scaled.words;
        reset(&mut self.output, len, ZEROS)
    }

    fn take_segment(&mut self, segment: usize, first: usize, unit: &dyn Accumulate) {
        let unit: &Self = (unit as &dyn Any).downcast_ref().expect("the same reducer");
        let words = self.task.scaled.words;
        self.options = unit.options;
        for (result, lane) in (first..).zip(unit.result_lanes()) {
            let target = &mut self.output[(result / LANES * self.segments + segment) * words..];
            for (target, source) in target
                .iter_mut()
                .zip(&unit.output[lane / LANES * words..][..words])
            {
                target[result % LANES] = source[lane % LANES];
            }
        }
    }

    unsafe fn finish(&mut self, _: usize, _: bool, outputs: &[*mut u8]) -> Result<(), Error> {
        let (task, vectors) = (&*self.task, self.layout.result_vectors());
        if self.keeps_states {
            resize(&mut self.states, vectors * task.wanted.len(), ZEROS)?;
            (task.scaled.conclude)(Conclusion {
                states: &self.output,
                parts: self.segments,
                run: 0,
                options: &self.options,
                hard: &mut [],
                wanted: &task.wanted,
                results: task.results,
                output: &mut self.states,
            });
            std::mem::swap(&mut self.states, &mut self.output);
        }
        let run = self.layout.run_of_results();
        let each = self.output.chunks_exact(vectors).zip(&task.dtypes);
        for ((values, &dtype), &output) in each.zip(outputs) {
            let values = values.as_flattened();
            let narrow = cast::between(DType::Float64, dtype);
            for (index, values) in values.chunks_exact(run.next_multiple_of(LANES)).enumerate() {
                // SAFETY: the caller's conditions.
                unsafe {
                    narrow(
                        values.as_ptr().cast(),
                        output.add(index * run * dtype.size()),
                        run,
                    )
                };
            }
        }
        Ok(())
    }
}

fn half_of_least(dtype: DType) -> f64 {
    match dtype {
        DType::Float16 => pow2(-25),
        DType::BFloat16 => pow2(-134),
        DType::Float32 => pow2(-150),
        _ => 0.0,
    }
}
