//! Runs a kernel on one thread. Operands that are not whole packed vectors go through small
//! buffers on the stack, so strided calls and tails use the same code as everything else.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::aliasing;
use super::vectors::Block;
use crate::cpu::memory::{gather, streaming};
use crate::cpu::{Kernel, MAX_INPUTS, Operand, Operands};
use crate::dtype::DType;
use crate::storage::MAX_VECTOR_BYTES;

/// Small, so that gathering, computing and storing overlap in the memory system.
const TILE_BYTES: usize = 768;

#[repr(align(64))]
struct Tile(MaybeUninit<[u8; TILE_BYTES]>);

impl Tile {
    #[inline(always)]
    fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    fn of(&mut self, dtype: DType) -> Operand {
        Operand::packed(self.0.as_mut_ptr().cast(), dtype.size())
    }
}

#[inline(always)]
fn is_packed(operand: &Operand, dtype: &DType) -> bool {
    operand.stride == dtype.size() as isize
}

/// With `stream`, a packed and aligned output is written around the cache, and the caller must
/// then call `streaming::finish`.
///
/// # Safety
/// The operands must be valid for their elements, and their sequence `Any` or `Forward`, or their
/// length 1.
#[inline(always)]
pub unsafe fn run(kernel: &Kernel, operands: &Operands, stream: bool) {
    // SAFETY: the caller's conditions, which hold for each piece too.
    unsafe {
        match aliasing::would_stall(kernel, operands) {
            true => aliasing::run_in_pieces(operands, stream, |it| run_as_laid(kernel, it, false)),
            false => run_as_laid(kernel, operands, stream),
        }
    }
}

#[inline(always)]
unsafe fn run_as_laid(kernel: &Kernel, operands: &Operands, stream: bool) {
    let plain = (!stream
        || operands
            .output
            .start
            .addr()
            .is_multiple_of(streaming::ALIGNMENT))
        && operands.len & (kernel.lanes - 1) == 0
        && is_packed(&operands.output, &kernel.output)
        && (operands.inputs.iter().zip(kernel.inputs())).all(|(it, dtype)| is_packed(it, dtype));
    // SAFETY: the caller's conditions.
    unsafe {
        if plain {
            (kernel.run_block)(&Block {
                inputs: operands.inputs.map(|input| input.start.cast_const()),
                repeated: [false; MAX_INPUTS],
                output: operands.output.start,
                len: operands.len,
                stream,
            });
        } else if operands.len > 0 {
            run_through_tiles(kernel, operands, stream);
        }
    }
}

#[inline(never)]
unsafe fn run_through_tiles(kernel: &Kernel, operands: &Operands, stream: bool) {
    let inputs = || operands.inputs.iter().zip(kernel.inputs()).enumerate();
    let output_packed = is_packed(&operands.output, &kernel.output);
    let (mut all_direct, mut widest) = (output_packed, kernel.output.size());

    let mut input_tiles = [Tile::new(), Tile::new(), Tile::new()];
    let mut output_tile = Tile::new();
    let output_tile = output_tile.of(kernel.output);
    let mut block = Block {
        inputs: [std::ptr::null(); MAX_INPUTS],
        repeated: [false; MAX_INPUTS],
        output: output_tile.start,
        len: 0,
        stream: false,
    };
    for (i, (input, dtype)) in inputs() {
        if input.stride == 0 || operands.len == 1 {
            let tile = input_tiles[i].of(*dtype);
            // SAFETY: the input has an element, and a vector fits in a tile.
            unsafe { gather::repeat(input.start, tile) };
            (block.inputs[i], block.repeated[i]) = (tile.start, true);
        } else {
            all_direct &= is_packed(input, dtype);
            widest = widest.max(dtype.size());
        }
    }

    let mut done = 0;
    while done < operands.len {
        let remaining = operands.len - done;
        let whole = remaining >= kernel.lanes;
        block.len = match (whole, all_direct) {
            (false, _) => remaining,
            (true, true) => remaining & !(kernel.lanes - 1),
            (true, false) => remaining.min(TILE_BYTES >> widest.ilog2()) & !(kernel.lanes - 1),
        };
        debug_assert!(whole && all_direct || block.len * widest <= TILE_BYTES);
        for (i, (input, dtype)) in inputs() {
            if block.repeated[i] {
                continue;
            } else if whole && is_packed(input, dtype) {
                block.inputs[i] = input.element(done);
            } else {
                let tile = input_tiles[i].of(*dtype);
                // SAFETY: `block.len` elements remain and fit in a tile, as does a vector.
                unsafe {
                    if !whole {
                        tile.start.write_bytes(0, MAX_VECTOR_BYTES);
                    }
                    gather::pack(input.skip(done), tile, block.len);
                }
                block.inputs[i] = tile.start;
            }
        }
        let target = operands.output.skip(done);
        let direct = whole && output_packed;
        block.output = if direct { target } else { output_tile }.start;
        block.stream = stream && direct && target.start.addr().is_multiple_of(streaming::ALIGNMENT);
        // SAFETY: each pointer is a tile or has `block.len` packed elements in whole vectors.
        unsafe {
            (kernel.run_block)(&block);
            if !direct {
                gather::unpack(output_tile, target, block.len);
            }
        }
        done += block.len;
    }
}
