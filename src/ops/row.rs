//! What the table says of an op.

use crate::cpu::Kernel;
use crate::cpu::memory::cast::Map;
use crate::cpu::stage::{Conversion, FactorOne, Opcode, Reducer, Routine, Statistic};
use crate::dtype::DType;

/// Its id is its place in the table. The cost of an element is with each kernel.
pub struct Op {
    pub name: &'static str,
    pub kind: Kind,
    pub arity: usize,
    pub complex: ComplexOperands,
    pub accuracy: Accuracy,
    /// The operand that is compared with zero, and the op that is done where it is not zero.
    pub guard: Option<(usize, &'static str)>,
    pub code: Code,
    /// What the machine does for it, where it keeps values in registers between steps.
    pub opcode: Option<Opcode>,
    /// Of a counterpart: where its ufunc is.
    pub module: Option<&'static str>,
    /// The rest are a function's. This NumPy ufunc says which dtype the operands have in common:
    /// with one operand as in `1 / x`, and with three as in `x / y / z`. The function then works in
    /// the narrowest of its own dtypes that holds that one.
    pub promotion: &'static str,
    pub doc: &'static str,
    /// Kernels that give what a cast and then another kernel would, in one go. NumPy is not told.
    pub mixed: &'static [Kernel],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One of nonan's ufuncs.
    Function,
    /// NumPy's ufunc of this name, with its dtypes. NumPy's loop runs where we have no kernel.
    Plain,
    /// A `Plain` op whose operands need not fit one dtype.
    Comparison,
    /// What the GPU does for the ufunc of this name in its module. On the CPU the ufunc is foreign
    /// like any other, and keeps its bits.
    Counterpart,
    /// An element-wise op that is no ufunc.
    Step,
    /// NumPy's reduction of this name, if it has one.
    Reduction,
    /// A reduction of values and weights by a state, which only the CPU has.
    State,
    /// A value that a call supplies.
    Leaf,
    /// The same values in other places.
    Layout,
}

#[derive(Clone, Copy, Debug)]
pub enum ComplexOperands {
    Defined,
    /// Only the CPU takes them, through NumPy's loop.
    LeftToNumpy,
    Refused,
}

/// As `docs/functions.md` and, for sums, `docs/fusion.md` define them.
#[derive(Clone, Copy, Debug)]
pub enum Accuracy {
    Exact,
    Faithful,
    /// Exact on real operands, and faithful on complex ones.
    ExactIfReal,
    /// Every operation of a stated algorithm is rounded.
    Prescribed,
    WideSum,
    TwoUlp,
    FourUlp,
    /// As `docs/gpu.md` says of the gamma functions.
    Gamma,
}

pub type Kernels = &'static [&'static [Kernel]];

/// What the CPU runs.
pub enum Code {
    Kernels(Kernels),
    /// Kernels of one more operand, the first, which is 1.
    WithFactorOne(Kernels),
    Conversion(fn(from: DType, to: DType) -> Option<Map>),
    Reduction {
        /// The name of its identity and merge, which those that differ only in the finish share.
        fold: &'static str,
        terms: Terms,
        reducer: FindReducer,
    },
    State(Statistic),
}

type FindReducer = fn(DType) -> Option<Reducer>;

/// What a reduction casts its operand to, and returns.
#[derive(Clone, Copy, Debug)]
pub enum Terms {
    Unchanged,
    /// As `np.sum`: small integers become wide ones.
    Widened,
    /// As `np.mean`: integers become float64.
    Inexact,
    Truths,
}

impl Op {
    pub(super) const fn new(name: &'static str, kind: Kind, arity: usize) -> Self {
        Self {
            name,
            kind,
            arity,
            complex: ComplexOperands::Defined,
            accuracy: Accuracy::Exact,
            guard: None,
            code: Code::Kernels(&[]),
            opcode: None,
            module: None,
            promotion: "",
            doc: "",
            mixed: &[],
        }
    }

    pub(super) const fn function(
        name: &'static str,
        doc: &'static str,
        promotion: &'static str,
        kernels: Kernels,
    ) -> Self {
        let op = Self::new(name, Kind::Function, kernels[0][0].inputs().len()).kernels(kernels);
        Self {
            promotion,
            doc,
            ..op
        }
    }

    pub(super) const fn of_numpy(name: &'static str, arity: usize) -> Self {
        let op = Self::new(name, Kind::Counterpart, arity).complex(ComplexOperands::LeftToNumpy);
        let module = Some("numpy");
        Self { module, ..op }
    }

    pub(super) const fn of_scipy(name: &'static str, arity: usize) -> Self {
        let (op, module) = (Self::of_numpy(name, arity), Some("scipy.special"));
        Self { module, ..op }
    }

    pub(super) const fn sum(name: &'static str, terms: Terms, reducer: FindReducer) -> Self {
        Self::reduction(name, "sum", terms, reducer).accuracy(Accuracy::WideSum)
    }

    pub(super) const fn reduction(
        name: &'static str,
        fold: &'static str,
        terms: Terms,
        reducer: FindReducer,
    ) -> Self {
        Self::new(name, Kind::Reduction, 1).code(Code::Reduction {
            fold,
            terms,
            reducer,
        })
    }

    /// Its third operand is the `fill`.
    pub(super) const fn statistic(name: &'static str, statistic: Statistic) -> Self {
        Self::new(name, Kind::State, 3).code(Code::State(statistic))
    }

    pub(super) const fn code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub(super) const fn kernels(self, kernels: Kernels) -> Self {
        self.code(Code::Kernels(kernels))
    }

    pub(super) const fn mixed(self, mixed: &'static [Kernel]) -> Self {
        Self { mixed, ..self }
    }

    pub(super) const fn opcode(self, opcode: Opcode) -> Self {
        let opcode = Some(opcode);
        Self { opcode, ..self }
    }

    pub(super) const fn guard(self, operand: usize, unguarded: &'static str) -> Self {
        let guard = Some((operand, unguarded));
        Self { guard, ..self }
    }

    pub(super) const fn accuracy(self, accuracy: Accuracy) -> Self {
        Self { accuracy, ..self }
    }

    pub(super) const fn complex(self, complex: ComplexOperands) -> Self {
        Self { complex, ..self }
    }

    /// The kernels that take its operands as they are.
    pub fn own_kernels(&self) -> impl Iterator<Item = &'static Kernel> + use<> {
        let groups = match self.code {
            Code::Kernels(groups) => groups,
            _ => &[],
        };
        groups.iter().copied().flatten()
    }

    /// The kernel for operands that have this dtype in common.
    pub fn kernel_holding(&self, dtype: DType) -> Option<&'static Kernel> {
        let input = |kernel: &Kernel| kernel.inputs()[0];
        (self.own_kernels())
            .filter(|kernel| input(kernel) == dtype || input(kernel).holds(dtype))
            .min_by_key(|kernel| (input(kernel) != dtype, input(kernel).size()))
    }

    /// Our own code for it on these types, if there is any.
    pub fn routine(&self, inputs: &[DType], output: DType) -> Option<Box<dyn Routine>> {
        let find = |kernels: Kernels, inputs: &[DType]| {
            let mut all = kernels.iter().copied().flatten().copied();
            all.find(|kernel| (kernel.inputs(), kernel.output) == (inputs, output))
        };
        Some(match (&self.code, inputs) {
            (Code::Kernels(kernels), _) => Box::new(find(kernels, inputs)?),
            (Code::WithFactorOne(kernels), &[input]) => {
                Box::new(FactorOne::new(find(kernels, &[input; 2])?))
            }
            (Code::Conversion(find), &[input]) => Box::new(Conversion(find(input, output)?)),
            _ => return None,
        })
    }

    /// How it reduces terms of `dtype`, if it does.
    pub fn reducer(&self, dtype: DType) -> Option<Reducer> {
        match self.code {
            Code::Reduction { reducer, .. } => reducer(dtype),
            _ => None,
        }
    }
}
