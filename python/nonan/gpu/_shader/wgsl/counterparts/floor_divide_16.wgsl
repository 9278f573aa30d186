// NumPy divides $t in float32.

fn floor_divide_$t(x: U32, y: U32) -> U32 {
    let quotient = floor_divide_float32(pack_float32(unpack_$t(x)), pack_float32(unpack_$t(y)));
    return pack_$t(unpack_float32(quotient));
}
