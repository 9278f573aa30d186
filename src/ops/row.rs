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
    pub guard: Option<Guard>,
    pub code: Code,
    /// What the machine does for it, where it keeps values in registers between steps.
    pub opcode: Option<Opcode>,
}

pub enum Kind {
    /// One of nonan's ufuncs.
    Function {
        promotion: Promotion,
        doc: &'static str,
        /// Kernels that give what a cast and then another kernel would, in one go.
        shortcuts: &'static [Kernel],
        /// More of those, of which NumPy is not told.
        mixed: &'static [Kernel],
    },
    /// NumPy's ufunc of this name, with its dtypes. NumPy's loop runs where we have no kernel.
    Plain,
    /// A `Plain` op whose operands need not fit one dtype.
    Comparison,
    /// What the GPU does for the ufunc of this name in that module. On the CPU the ufunc is foreign
    /// like any other, and keeps its bits.
    Counterpart { module: &'static str },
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

/// The NumPy ufunc that says which dtype the operands have in common. The function then works in
/// the narrowest of its own dtypes that holds that one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Promotion {
    Multiply,
    /// With one operand as `1 / x`, and with three as `x / y / z`.
    Divide,
}

impl Promotion {
    pub fn numpy_name(self) -> &'static str {
        match self {
            Self::Multiply => "multiply",
            Self::Divide => "divide",
        }
    }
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

/// The operand that is compared with zero, and the op that is done where it is not zero.
#[derive(Clone, Copy)]
pub struct Guard {
    pub operand: usize,
    pub unguarded: &'static str,
}

pub type Kernels = &'static [&'static [Kernel]];

/// What the CPU runs.
pub enum Code {
    Kernels(Kernels),
    /// Kernels of one more operand, the first, which is 1.
    WithFactorOne(Kernels),
    Conversion(fn(from: DType, to: DType) -> Option<Map>),
    Reduction(Reduction),
    State(Statistic),
}

#[derive(Clone, Copy)]
pub struct Reduction {
    /// The name of its identity and merge, which reductions that differ only in the finish share.
    pub fold: &'static str,
    pub terms: Terms,
    /// Whether it has a result for no terms.
    pub takes_empty: bool,
    pub reducer: fn(DType) -> Option<Reducer>,
}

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
    const fn new(name: &'static str, kind: Kind, arity: usize) -> Self {
        Self {
            name,
            kind,
            arity,
            complex: ComplexOperands::Defined,
            accuracy: Accuracy::Exact,
            guard: None,
            code: Code::Kernels(&[]),
            opcode: None,
        }
    }

    pub(super) const fn function(
        name: &'static str,
        doc: &'static str,
        promotion: Promotion,
        kernels: Kernels,
    ) -> Self {
        let kind = Kind::Function {
            promotion,
            doc,
            shortcuts: &[],
            mixed: &[],
        };
        Self::new(name, kind, kernels[0][0].inputs().len()).kernels(kernels)
    }

    pub(super) const fn plain(name: &'static str, arity: usize) -> Self {
        Self::new(name, Kind::Plain, arity)
    }

    pub(super) const fn comparison(name: &'static str) -> Self {
        Self::new(name, Kind::Comparison, 2)
    }

    pub(super) const fn of_numpy(name: &'static str, arity: usize) -> Self {
        let kind = Kind::Counterpart { module: "numpy" };
        Self::new(name, kind, arity).complex(ComplexOperands::LeftToNumpy)
    }

    pub(super) const fn of_scipy(name: &'static str, arity: usize) -> Self {
        let module = "scipy.special";
        Self::new(name, Kind::Counterpart { module }, arity).complex(ComplexOperands::LeftToNumpy)
    }

    pub(super) const fn step(name: &'static str, arity: usize) -> Self {
        Self::new(name, Kind::Step, arity)
    }

    pub(super) const fn reduction(name: &'static str, reduction: Reduction) -> Self {
        Self::new(name, Kind::Reduction, 1).code(Code::Reduction(reduction))
    }

    /// Its third operand is the `fill`.
    pub(super) const fn statistic(name: &'static str, statistic: Statistic) -> Self {
        Self::new(name, Kind::State, 3).code(Code::State(statistic))
    }

    pub(super) const fn leaf(name: &'static str) -> Self {
        Self::new(name, Kind::Leaf, 0)
    }

    pub(super) const fn layout(name: &'static str) -> Self {
        Self::new(name, Kind::Layout, 1)
    }

    pub(super) const fn code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub(super) const fn kernels(self, kernels: Kernels) -> Self {
        self.code(Code::Kernels(kernels))
    }

    pub(super) const fn shortcuts(mut self, kernels: &'static [Kernel]) -> Self {
        let Kind::Function { shortcuts, .. } = &mut self.kind else {
            panic!("only a ufunc has shortcuts")
        };
        *shortcuts = kernels;
        self
    }

    pub(super) const fn mixed(mut self, kernels: &'static [Kernel]) -> Self {
        let Kind::Function { mixed, .. } = &mut self.kind else {
            panic!("only a ufunc has mixed kernels")
        };
        *mixed = kernels;
        self
    }

    pub(super) const fn opcode(self, opcode: Opcode) -> Self {
        let opcode = Some(opcode);
        Self { opcode, ..self }
    }

    pub(super) const fn guard(self, operand: usize, unguarded: &'static str) -> Self {
        let guard = Some(Guard { operand, unguarded });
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

    pub fn shortcut_kernels(&self) -> &'static [Kernel] {
        match self.kind {
            Kind::Function { shortcuts, .. } => shortcuts,
            _ => &[],
        }
    }

    pub fn mixed_kernels(&self) -> &'static [Kernel] {
        match self.kind {
            Kind::Function { mixed, .. } => mixed,
            _ => &[],
        }
    }

    pub fn promotion(&self) -> Option<Promotion> {
        match self.kind {
            Kind::Function { promotion, .. } => Some(promotion),
            _ => None,
        }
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
            Code::Reduction(reduction) => (reduction.reducer)(dtype),
            _ => None,
        }
    }
}
