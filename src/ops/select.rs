//! `np.where`.

use crate::storage::Bits;

lane_function! {
    Select for T: Sized, 40 * size_of::<T>(),
    |_, [flags, x, y]: [Bits<T>; 3]| -> Bits<T> { (x & flags) | (y & !flags) }
}
