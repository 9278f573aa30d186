//! A whole plan on the CPU, run in one call: its views, its stages and the arrays between them.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use numpy::npyffi::PY_ARRAY_API;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use super::stage::{CpuStage, run_bound};
use super::views::Move;
use crate::cpu::Strided;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::memory::cast;
use crate::cpu::stage::{Binding, Error, Stage};
use crate::dtype::DType;
use crate::python::allocation::{new_array, with_more_room};
use crate::python::arguments::dtype_numbered;
use crate::python::arrays::{start_of, strided};
use crate::python::exit;
use crate::python::type_numbers::dtype_of;

/// What a call gives a plan.
pub enum Leaf {
    Object(Py<PyAny>),
    /// With NumPy's number for its dtype.
    Scalar(c_int, DType, [u64; 2]),
}

impl Leaf {
    #[inline]
    pub fn array<'py>(&self, py: Python<'py>) -> Option<&Bound<'py, PyUntypedArray>> {
        match self {
            Self::Object(object) => object.bind(py).cast().ok(),
            Self::Scalar(..) => None,
        }
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        match *self {
            Self::Object(ref object) => Self::Object(object.clone_ref(py)),
            Self::Scalar(number, dtype, words) => Self::Scalar(number, dtype, words),
        }
    }

    pub fn to_object<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Object(object) => Ok(object.bind(py).clone()),
            // SAFETY: a new array of one element, which the words hold.
            Self::Scalar(number, dtype, words) => unsafe {
                let array = new_array(&dtype_numbered(py, *number)?, &[], None, dtype.size())?;
                start_of(array.cast_unchecked())
                    .copy_from_nonoverlapping(words.as_ptr().cast(), dtype.size());
                Ok(array)
            },
        }
    }

    #[inline]
    fn strided<'a>(&'a self, py: Python<'a>) -> Option<Strided<'a>> {
        match self {
            Self::Object(_) => strided(self.array(py)?),
            Self::Scalar(_, dtype, words) => Some(Strided {
                start: words.as_ptr().cast_mut().cast(),
                dtype: *dtype,
                shape: &[],
                strides: &[],
            }),
        }
    }
}

/// What a stage writes.
#[derive(FromPyObject)]
struct Output {
    place: usize,
    dtype: Py<PyArrayDescr>,
    shape: Vec<usize>,
    /// Its axes from the outermost in memory to the innermost.
    order: Vec<usize>,
    /// Which result it is, if any.
    result: Option<usize>,
    /// Whether it has one element, which only stages read.
    is_scalar: bool,
}

/// The place of a view, that of its source, and its moves.
type View = (usize, usize, Vec<Move>);

#[derive(FromPyObject)]
enum Work {
    Sweep(Py<CpuStage>, Vec<Output>),
    /// A function of the result's shape and the values at some places, and the place of its result.
    Call(Py<PyAny>, Vec<usize>, Vec<usize>, usize),
}

/// The views to make, the work to do, and the places that nothing reads again.
#[derive(FromPyObject)]
struct Turn(Vec<View>, Work, Vec<usize>);

/// A call's values have *places*: its leaves, then the literals, then what the plan makes.
#[pyclass(frozen, module = "nonan._nonan")]
pub struct CpuPlan {
    turns: Vec<Turn>,
    literals: Vec<Leaf>,
    /// Scalars that are products of lengths, each with its place.
    sizes: Vec<(usize, Py<PyArrayDescr>, Vec<usize>)>,
    made: usize,
    results: Vec<usize>,
    /// Those of the call that it was made for, which others may replace.
    lengths: Vec<usize>,
    /// Roughly the memory that it takes.
    #[pyo3(get)]
    pub nbytes: usize,
    evaluations: AtomicUsize,
}

#[pymethods]
impl CpuPlan {
    #[new]
    #[pyo3(signature = (turns, literals, sizes, made, results, lengths, nbytes, /))]
    fn new(
        turns: Vec<Turn>,
        literals: Vec<Py<PyAny>>,
        sizes: Vec<(usize, Py<PyArrayDescr>, Vec<usize>)>,
        made: usize,
        results: Vec<usize>,
        lengths: Vec<usize>,
        nbytes: usize,
    ) -> Self {
        Self {
            turns,
            literals: literals.into_iter().map(Leaf::Object).collect(),
            sizes,
            made,
            results,
            lengths,
            nbytes,
            evaluations: AtomicUsize::new(0),
        }
    }

    /// The elements that the steps of all its calls have gone through.
    #[getter]
    fn evaluations(&self) -> usize {
        self.evaluations.load(Relaxed)
    }
}

pub type Results<'py> = SmallVec<[Bound<'py, PyAny>; 4]>;

const MISSING: Error = Error::Inconsistent("a plan reads a value that it does not have");

/// By place.
struct Values(SmallVec<[Option<Leaf>; 12]>);

impl Values {
    #[inline]
    fn get(&self, place: usize) -> Option<&Leaf> {
        self.0.get(place)?.as_ref()
    }

    fn object<'py>(&self, py: Python<'py>, place: usize) -> PyResult<Bound<'py, PyAny>> {
        self.get(place).ok_or(MISSING)?.to_object(py)
    }

    #[inline]
    fn at(&mut self, place: usize) -> Result<&mut Option<Leaf>, Error> {
        self.0.get_mut(place).ok_or(MISSING)
    }
}

impl CpuPlan {
    /// The results, each in memory of its own and with the dtype given for it. None if the plan
    /// would waste work at these lengths.
    pub fn run<'py>(
        &self,
        py: Python<'py>,
        leaves: impl Iterator<Item = Leaf>,
        lengths: &[usize],
        result_dtype: &dyn Fn(usize) -> PyResult<Bound<'py, PyArrayDescr>>,
    ) -> PyResult<Option<Results<'py>>> {
        let resize = |len: usize| {
            let symbol = self.lengths.iter().position(|&it| it == len);
            symbol
                .and_then(|it| lengths.get(it).copied())
                .unwrap_or(len)
        };
        let mut resized = SmallVec::<[Stage; 2]>::new();
        for Turn(_, work, _) in self.turns.iter().filter(|_| self.lengths != lengths) {
            if let Work::Sweep(planned, _) = work {
                let stage = planned.get().stage.resized(&resize)?;
                if stage.repeats_producers_more_than(&planned.get().stage) {
                    return Ok(None);
                }
                resized.push(stage);
            }
        }

        let literals = self.literals.iter().map(|it| it.clone_ref(py));
        let given = leaves.chain(literals).map(Some);
        let mut values = Values(given.chain((0..self.made).map(|_| None)).collect());
        for (place, descr, factors) in &self.sizes {
            let size = factors.iter().map(|&it| resize(it) as f64).product();
            *values.at(*place)? = scalar(descr.bind(py), size);
        }
        let mut resized = resized.iter();
        for Turn(views, work, spent) in &self.turns {
            for (place, source, moves) in views {
                let mut view = values.object(py, *source)?;
                for it in moves {
                    view = it.apply(view.cast()?, resize)?;
                }
                *values.at(*place)? = Some(Leaf::Object(view.unbind()));
            }
            match work {
                Work::Call(function, shape, reads, place) => {
                    let reads = reads.iter().map(|&it| values.object(py, it));
                    let reads: Vec<_> = reads.collect::<PyResult<_>>()?;
                    let args = exit::without_collection(py, || {
                        let shape = PyTuple::new(py, shape.iter().map(|&it| resize(it)))?;
                        PyTuple::new(py, [&[shape.into_any()], &reads[..]].concat())
                    })?;
                    let _environment = DefaultFloatEnv::enter();
                    let call = || exit::call_with(function.bind(py), &args, None);
                    let result = call().or_else(|error| with_more_room(py, error, call))?;
                    *values.at(*place)? = Some(Leaf::Object(result.unbind()));
                }
                Work::Sweep(planned, outputs) => {
                    let stage = resized.next().unwrap_or(&planned.get().stage);
                    let (mut dtypes, mut starts) =
                        (stage.output_dtypes(), SmallVec::<[_; 4]>::new());
                    for output in outputs {
                        let descr = match output.result {
                            Some(result) => result_dtype(result)?,
                            None => output.dtype.bind(py).clone(),
                        };
                        let dtype = dtypes.next().filter(|&it| Some(it) == dtype_of(&descr));
                        let room = output.allocate(&descr, dtype, stage.result_len(), resize)?;
                        *values.at(output.place)? = Some(room);
                    }
                    for output in outputs {
                        starts.push(match values.at(output.place)?.as_mut().ok_or(MISSING)? {
                            Leaf::Scalar(.., words) => words.as_mut_ptr().cast(),
                            other => start_of(other.array(py).ok_or(MISSING)?),
                        });
                    }
                    dtypes.next().map_or(Ok(()), |_| Err(MISSING))?;
                    let binding = Binding::new(stage, &|place| values.get(place)?.strided(py))?;
                    // SAFETY: the values are held until this returns, and the outputs are new and fit.
                    let evaluations =
                        unsafe { run_bound(py, &binding, &starts, planned.get().may_raise)? };
                    self.evaluations.fetch_add(evaluations, Relaxed);
                }
            }
            for &place in spent {
                *values.at(place)? = None;
            }
        }

        let result = |&place: &usize| {
            let array = (values.get(place).and_then(|it| it.array(py))).ok_or(MISSING)?;
            // SAFETY: takes a reference to an array, and returns one to it or to its scalar.
            unsafe {
                let returned = PY_ARRAY_API.PyArray_Return(py, array.clone().into_ptr().cast());
                Bound::from_owned_ptr_or_err(py, returned)
            }
        };
        self.results
            .iter()
            .map(result)
            .collect::<PyResult<_>>()
            .map(Some)
    }
}

fn scalar(descr: &Bound<'_, PyArrayDescr>, value: f64) -> Option<Leaf> {
    let dtype = dtype_of(descr)?;
    let words = cast::one(DType::Float64, [value.to_bits(), 0], dtype);
    Some(Leaf::Scalar(descr.num(), dtype, words))
}

impl Output {
    /// Room for what the stage writes, which is `len` elements of `dtype`.
    #[inline]
    fn allocate(
        &self,
        descr: &Bound<'_, PyArrayDescr>,
        dtype: Option<DType>,
        len: usize,
        resize: impl Fn(usize) -> usize,
    ) -> PyResult<Leaf> {
        let misfit = Error::Inconsistent("the outputs do not suit the stage");
        let dtype = dtype.ok_or(misfit)?;
        if self.is_scalar && len == 1 {
            return Ok(Leaf::Scalar(descr.num(), dtype, [0; 2]));
        }
        let shape: SmallVec<[isize; 4]> =
            self.shape.iter().map(|&it| resize(it) as isize).collect();
        let mut strides = SmallVec::<[isize; 4]>::from_elem(0, shape.len());
        let mut bytes = dtype.size();
        for &axis in self.order.iter().rev() {
            *strides.get_mut(axis).ok_or(misfit)? = bytes as isize;
            bytes = bytes.saturating_mul(shape[axis] as usize);
        }
        let is_dense = len == 0 || !strides.contains(&0);
        (is_dense && self.order.len() == shape.len() && bytes == len.saturating_mul(dtype.size()))
            .then_some(())
            .ok_or(misfit)?;
        // SAFETY: each axis has had its stride once. NumPy refuses a size that has saturated.
        let array = unsafe { new_array(descr, &shape, (len > 0).then_some(&strides), bytes)? };
        Ok(Leaf::Object(array.unbind()))
    }
}
