//! Describes strided operands, moves and converts their elements, and keeps the blocks of large
//! results. Nothing here knows of kernels or starts a thread.

pub mod axes;
pub mod cast;
pub(super) mod gather;
pub(super) mod operand;
pub mod pages;
pub mod reuse;
pub(crate) mod streaming;
pub(super) mod transpose;
pub(super) mod walk;
