//! Avoids a stall of Intel's processors, which take a load to depend on a recent store if their
//! physical addresses agree in the low 20 bits.
//!
//! An output that lies just ahead of an input, modulo 1 MiB, then makes each vector wait for the one
//! before it, and a call takes up to five times as long. That is no rare accident: in huge pages,
//! `malloc` puts arrays of 2^n bytes just so. Such a call is computed into a buffer, and copied out.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use crate::cpu::memory::streaming;
use crate::cpu::{Kernel, Operand, Operands};

const PERIOD_BYTES: usize = 1 << 20;
/// From this far ahead, the stall costs less than the copy.
const REACH_BYTES: usize = 256;
/// Small, so that loading and storing still overlap in the memory system.
const PIECE_BYTES: usize = 1024;

#[repr(align(64))]
struct Piece(#[expect(dead_code, reason = "used through pointers")] [u8; PIECE_BYTES]);

/// Only ever true of a packed output.
#[inline(always)]
pub fn would_stall(kernel: &Kernel, operands: &Operands) -> bool {
    let (output, size) = (operands.output, kernel.output.size());
    let trails_output = |input: &Operand| {
        let gap = output.start.addr().wrapping_sub(input.start.addr()) % PERIOD_BYTES;
        input.stride == output.stride && (1..REACH_BYTES).contains(&gap)
    };
    operands.len * size > PIECE_BYTES
        && output.stride == size as isize
        && (operands.inputs[..kernel.inputs().len()].iter()).any(trails_output)
        && is_intel()
}

#[inline(always)]
fn is_intel() -> bool {
    // All of AMD's have this extension and none of Intel's, and the answer is cached.
    #[cfg(target_arch = "x86_64")]
    return !is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Has `compute` fill a buffer for each piece of the output, in order.
///
/// # Safety
/// The output must be packed and writable, and `compute` must write every element that it is given.
/// With `stream`, the caller must then call `streaming::finish`.
#[inline(never)]
pub unsafe fn run_in_pieces(operands: &Operands, stream: bool, compute: impl Fn(&Operands)) {
    let size = operands.output.stride as usize;
    let mut piece = MaybeUninit::<Piece>::uninit();
    let piece = Operand::packed(piece.as_mut_ptr().cast(), size);
    let piece_len = PIECE_BYTES / size;
    for first in (0..operands.len).step_by(piece_len) {
        let mut part = operands.slice(first, piece_len.min(operands.len - first));
        let target = std::mem::replace(&mut part.output, piece).start;
        let bytes = part.len * size;
        if !stream {
            streaming::prefetch_far(target, bytes);
        }
        compute(&part);
        // SAFETY: the caller's conditions, and the buffer is apart from the output.
        unsafe {
            if !(stream && streaming::copy(piece.start, target, bytes)) {
                target.copy_from_nonoverlapping(piece.start, bytes);
            }
        }
    }
}
