//! The types of array elements. Byte order is no part of them: swapping is an op.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    Complex64,
    Complex128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

/// In the order of the variants, with NumPy's names.
const FACTS: [(DType, &str, Family, usize); 15] = [
    (DType::Bool, "bool", Family::Bool, 1),
    (DType::Int8, "int8", Family::Signed, 1),
    (DType::Int16, "int16", Family::Signed, 2),
    (DType::Int32, "int32", Family::Signed, 4),
    (DType::Int64, "int64", Family::Signed, 8),
    (DType::UInt8, "uint8", Family::Unsigned, 1),
    (DType::UInt16, "uint16", Family::Unsigned, 2),
    (DType::UInt32, "uint32", Family::Unsigned, 4),
    (DType::UInt64, "uint64", Family::Unsigned, 8),
    (DType::Float16, "float16", Family::Float, 2),
    (DType::BFloat16, "bfloat16", Family::Float, 2),
    (DType::Float32, "float32", Family::Float, 4),
    (DType::Float64, "float64", Family::Float, 8),
    (DType::Complex64, "complex64", Family::Complex, 8),
    (DType::Complex128, "complex128", Family::Complex, 16),
];

impl DType {
    pub const COUNT: usize = FACTS.len();

    pub const ALL: [Self; Self::COUNT] = {
        let (mut all, mut i) = ([Self::Bool; _], 0);
        while i < Self::COUNT {
            all[i] = FACTS[i].0;
            assert!(all[i] as usize == i);
            i += 1;
        }
        all
    };

    pub const fn name(self) -> &'static str {
        FACTS[self as usize].1
    }

    #[inline(always)]
    pub const fn family(self) -> Family {
        FACTS[self as usize].2
    }

    #[inline(always)]
    pub const fn size(self) -> usize {
        FACTS[self as usize].3
    }

    /// Whether it is a real or complex floating-point type.
    pub const fn is_inexact(self) -> bool {
        matches!(self.family(), Family::Float | Family::Complex)
    }

    /// The type of each part of a complex number; any other type is its own.
    #[inline(always)]
    pub const fn part(self) -> Self {
        match self {
            Self::Complex64 => Self::Float32,
            Self::Complex128 => Self::Float64,
            _ => self,
        }
    }

    #[inline(always)]
    pub const fn parts(self) -> usize {
        self.size() / self.part().size()
    }

    /// Whether every value of the inexact type `other` is one of this type's.
    pub fn holds(self, other: Self) -> bool {
        let as_precise = self.part() == other.part() || self.part().size() > other.part().size();
        self.is_inexact() && other.is_inexact() && as_precise && self.parts() >= other.parts()
    }
}
