//! Feeds a block kernel on one thread. Operands that are not whole packed vectors go through
//! small buffers on the stack, so strided calls and tails use the same code as everything else.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::kernel::Block;
use super::{Kernel, MAX_INPUTS, Operand, Operands, streaming};
use crate::dtype::MAX_VECTOR_BYTES;

/// Small, so that gathering, computing and storing overlap in the memory system.
const TILE_BYTES: usize = 768;

#[repr(align(64))]
struct Tile(MaybeUninit<[u8; TILE_BYTES]>);

impl Tile {
    #[inline(always)]
    fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// With `stream`, a packed and aligned output is written around the cache.
///
/// # Safety
/// The operands must be valid for their elements, and their order `Any` or `Forward`, or their
/// length 1.
#[inline(always)]
pub unsafe fn run(kernel: &Kernel, operands: &Operands, stream: bool) {
    let Operands {
        inputs,
        output,
        len,
    } = *operands;
    let packed = |input: &Operand| input.stride == kernel.input_size as isize;
    let plain = !stream
        && len & (kernel.lanes - 1) == 0
        && output.stride == kernel.output_size as isize
        && inputs[..kernel.arity].iter().all(packed);
    // SAFETY: the caller's conditions, and the size is the kernel's.
    unsafe {
        match kernel.input_size {
            _ if plain => (kernel.run_block)(&Block {
                inputs: inputs.map(|input| input.start.cast_const()),
                repeated: [false; MAX_INPUTS],
                output: output.start,
                len,
                stream,
            }),
            1 => run_sized::<1>(kernel, operands, stream),
            2 => run_sized::<2>(kernel, operands, stream),
            4 => run_sized::<4>(kernel, operands, stream),
            8 => run_sized::<8>(kernel, operands, stream),
            _ => run_sized::<16>(kernel, operands, stream),
        }
    }
}

#[inline(never)]
unsafe fn run_sized<const SIZE: usize>(kernel: &Kernel, operands: &Operands, stream: bool) {
    if operands.len == 0 {
        return;
    }
    let (inputs, output) = (&operands.inputs[..kernel.arity], operands.output);
    let output_packed = output.stride == kernel.output_size as isize;
    let mut all_direct = output_packed;

    let mut input_tiles = [Tile::new(), Tile::new(), Tile::new()];
    let mut output_tile = Tile::new();
    let mut block = Block {
        inputs: [std::ptr::null(); MAX_INPUTS],
        repeated: [false; MAX_INPUTS],
        output: output.start,
        len: 0,
        stream: false,
    };
    for (i, input) in inputs.iter().enumerate() {
        if input.stride == 0 || operands.len == 1 {
            let tile = input_tiles[i].start();
            // SAFETY: the input has an element, and a vector fits in a tile.
            unsafe { repeat::<SIZE>(input.start, tile) };
            (block.inputs[i], block.repeated[i]) = (tile, true);
        } else {
            all_direct &= input.stride == SIZE as isize;
        }
    }

    let mut done = 0;
    while done < operands.len {
        let remaining = operands.len - done;
        let whole = remaining >= kernel.lanes;
        let in_vectors = remaining & !(kernel.lanes - 1);
        block.len = match (whole, all_direct) {
            (false, _) => remaining,
            (true, true) => in_vectors,
            (true, false) => in_vectors.min(TILE_BYTES / SIZE),
        };
        for (i, input) in inputs.iter().enumerate() {
            let first = input.element(done);
            if block.repeated[i] {
                continue;
            } else if whole && input.stride == SIZE as isize {
                block.inputs[i] = first;
            } else {
                let tile = input_tiles[i].start();
                // SAFETY: `block.len` elements remain and fit in a tile, as does a vector.
                unsafe {
                    if !whole {
                        tile.write_bytes(0, MAX_VECTOR_BYTES);
                    }
                    gather::<SIZE>(
                        Operand {
                            start: first,
                            ..*input
                        },
                        tile,
                        block.len,
                    );
                }
                block.inputs[i] = tile;
            }
        }
        let target = Operand {
            start: output.element(done),
            ..output
        };
        let direct = whole && output_packed;
        block.output = if direct {
            target.start
        } else {
            output_tile.start()
        };
        block.stream = stream && direct && target.start.addr().is_multiple_of(streaming::ALIGNMENT);
        // SAFETY: each pointer is a tile or has `block.len` packed elements in whole vectors, and
        // no output element is larger than an input element.
        unsafe {
            (kernel.run_block)(&block);
            if !direct {
                scatter(block.output, target, block.len, kernel.output_size);
            }
        }
        done += block.len;
    }
    if stream {
        streaming::finish();
    }
}

#[inline(always)]
unsafe fn repeat<const SIZE: usize>(element: *const u8, tile: *mut u8) {
    // SAFETY: the caller's pointers, for one element and the largest vector.
    unsafe {
        let element = element.cast::<[u8; SIZE]>().read();
        for i in 0..MAX_VECTOR_BYTES / SIZE {
            tile.cast::<[u8; SIZE]>().add(i).write(element);
        }
    }
}

#[inline(always)]
unsafe fn gather<const SIZE: usize>(source: Operand, tile: *mut u8, len: usize) {
    let packed = Operand {
        start: tile,
        stride: SIZE as isize,
    };
    // SAFETY: the caller's pointers, for `len` elements.
    unsafe {
        // With a constant stride the compiler uses vector loads and shuffles.
        match source.stride {
            stride if stride == 2 * SIZE as isize => {
                copy::<SIZE>(
                    Operand {
                        stride: 2 * SIZE as isize,
                        ..source
                    },
                    packed,
                    len,
                );
            }
            _ => copy::<SIZE>(source, packed, len),
        }
    }
}

#[inline(always)]
unsafe fn scatter(tile: *mut u8, target: Operand, len: usize, size: usize) {
    let packed = Operand {
        start: tile,
        stride: size as isize,
    };
    // SAFETY: the caller's pointers, for `len` elements of this size.
    unsafe {
        match size {
            1 => copy::<1>(packed, target, len),
            2 => copy::<2>(packed, target, len),
            4 => copy::<4>(packed, target, len),
            8 => copy::<8>(packed, target, len),
            _ => copy::<16>(packed, target, len),
        }
    }
}

#[inline(always)]
unsafe fn copy<const SIZE: usize>(from: Operand, to: Operand, len: usize) {
    for i in 0..len {
        // SAFETY: both have `len` elements, and one of the two is a tile, so they are apart.
        unsafe {
            to.element(i)
                .copy_from_nonoverlapping(from.element(i), SIZE)
        };
    }
}
