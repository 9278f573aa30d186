//! The axes of one whole call: broadcasting, the order in memory, and merging.

use crate::cpu::{MAX_INPUTS, Strided};

/// A call with more is left to NumPy.
pub const MAX_AXES: usize = 8;

/// A call's arrays are its inputs, then these two.
pub const MASK: usize = MAX_INPUTS;
pub const OUTPUT: usize = MAX_INPUTS + 1;
pub const ARRAYS: usize = MAX_INPUTS + 2;

#[derive(Clone, Copy)]
pub struct SharedAxis {
    pub len: usize,
    /// Of each array: 0 where it is broadcast, or absent.
    pub strides: [isize; ARRAYS],
}

impl SharedAxis {
    pub const UNIT: Self = Self {
        len: 1,
        strides: [0; ARRAYS],
    };

    /// Whether it moves less through memory than `other` in every array that moves along both.
    fn is_inside(&self, other: &Self) -> Option<bool> {
        let pairs = self.strides.iter().zip(&other.strides);
        let moving = pairs.filter(|(ours, theirs)| **ours != 0 && **theirs != 0);
        (moving.map(|(ours, theirs)| ours.unsigned_abs() < theirs.unsigned_abs()))
            .reduce(|all, this| all && this)
    }
}

/// The innermost, or last, comes first.
#[derive(Clone, Copy)]
pub struct Axes {
    axes: [SharedAxis; MAX_AXES],
    count: usize,
}

impl Axes {
    pub const NONE: Self = Self {
        axes: [SharedAxis::UNIT; MAX_AXES],
        count: 0,
    };

    /// Broadcasts one more array against the others; None if it does not fit.
    #[inline]
    pub fn include(&mut self, place: usize, array: &Strided<'_>) -> Option<()> {
        self.count = self.count.max(array.shape.len());
        let given = array.shape.iter().zip(array.strides).rev();
        for (axis, (&len, &stride)) in self.axes.get_mut(..self.count)?.iter_mut().zip(given) {
            if len != 1 {
                (axis.len == 1 || axis.len == len).then_some(())?;
                (axis.len, axis.strides[place]) = (len, stride);
            }
        }
        Some(())
    }

    #[inline]
    pub fn all(&self) -> &[SharedAxis] {
        &self.axes[..self.count]
    }

    /// The elements; None if there are none, or too many for any array.
    #[inline]
    pub fn size(&self) -> Option<usize> {
        let size = (self.all().iter()).try_fold(1_usize, |size, axis| size.checked_mul(axis.len));
        size.filter(|size| (1..1 << 56).contains(size))
    }

    /// The places of the axes from the innermost in memory outwards, as NumPy's `order="K"` has
    /// them: an axis moves inwards past another only if the arrays all agree.
    #[inline]
    pub fn memory_order(&self) -> [usize; MAX_AXES] {
        let mut order = std::array::from_fn(|place| place);
        for next in 1..self.count {
            let mut place = next;
            for inner in (0..next).rev() {
                match self.axes[order[next]].is_inside(&self.axes[order[inner]]) {
                    Some(true) => place = inner,
                    Some(false) => break,
                    None => {}
                }
            }
            if place != next {
                order[place..=next].rotate_right(1);
            }
        }
        order
    }

    /// Gives the output the strides of a new array in this order.
    #[inline]
    pub fn lay_out_output(&mut self, order: &[usize; MAX_AXES], element_size: usize) {
        let mut stride = element_size;
        for &place in &order[..self.count] {
            self.axes[place].strides[OUTPUT] = stride as isize;
            stride *= self.axes[place].len;
        }
    }

    /// As few axes as visit the same elements in this order.
    #[inline]
    pub fn merged(&self, order: &[usize; MAX_AXES]) -> Self {
        let mut merged = Self::NONE;
        let ordered = order[..self.count].iter().map(|&place| &self.axes[place]);
        for axis in ordered.filter(|axis| axis.len != 1) {
            match merged.axes[..merged.count].last_mut() {
                Some(inner)
                    if inner.strides.map(|it| it.wrapping_mul(inner.len as isize))
                        == axis.strides =>
                {
                    inner.len *= axis.len;
                }
                _ => {
                    merged.axes[merged.count] = *axis;
                    merged.count += 1;
                }
            }
        }
        merged
    }

    /// The two innermost, of length 1 where there are fewer.
    #[inline]
    pub fn plane(&self) -> (SharedAxis, SharedAxis) {
        (self.axes[0], self.axes[1])
    }

    /// The lowest and one past the highest offset of an array, in bytes.
    pub fn extent(&self, place: usize, element_size: usize) -> (isize, isize) {
        let reaches = (self.all().iter()).map(|axis| (axis.len as isize - 1) * axis.strides[place]);
        reaches.fold((0, element_size as isize), |(low, high), reach| {
            (low + reach.min(0), high + reach.max(0))
        })
    }
}
