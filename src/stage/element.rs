//! The type of a step's values.

use crate::dtype::DType;

/// A dtype, with what casts need to know and kernels do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub dtype: DType,
    pub unsigned: bool,
    pub byte_swapped: bool,
}

impl Element {
    pub const fn of(dtype: DType) -> Self {
        Self {
            dtype,
            unsigned: false,
            byte_swapped: false,
        }
    }

    pub fn size(self) -> usize {
        match self.dtype {
            DType::Bool => 1,
            DType::Integer(size) => size,
            DType::Float16 | DType::BFloat16 => 2,
            DType::Float32 => 4,
            DType::Float64 | DType::Complex64 => 8,
            DType::Complex128 => 16,
        }
    }

    /// The type of each part of a complex number; any other type is its own.
    pub fn part(self) -> Self {
        match self.dtype {
            DType::Complex64 => Self::of(DType::Float32),
            DType::Complex128 => Self::of(DType::Float64),
            _ => self,
        }
    }

    pub fn parts(self) -> usize {
        1 + usize::from(self.part() != self)
    }
}
