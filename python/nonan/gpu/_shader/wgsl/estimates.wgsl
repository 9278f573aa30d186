// Hardware floats serve only as first guesses, which an integer remainder then corrects. Every
// value is zero or normal, and the callers allow these two functions an error of 3 ULP and every
// other operation 1 ULP, in any order of evaluation.

fn estimate_ratio(x: f32, y: f32) -> f32 { return x / y; }

fn estimate_inverse_root(x: f32) -> f32 { return inverseSqrt(x); }

// Times a remainder's top word, this gives 2^bits · remainder / divisor, low by 1 to 15 parts in 2^23.
fn estimate_digit_scale(top_of_divisor: u32, bits: u32) -> f32 {
    return estimate_ratio(f32(1u << bits) * (1.0 - 0x1p-20f), f32(top_of_divisor));
}

fn estimate_scaled(x: u32, scale: f32) -> u32 { return u32(f32(x) * scale); }

fn estimate_32(x: U32) -> f32 { return f32(x); }

fn estimate_64(x: U64) -> f32 { return f32(x.y) * 0x1p32f + f32(x.x); }

fn estimate_128(x: U128) -> f32 { return estimate_64(x.zw) * 0x1p64f + estimate_64(x.xy); }

fn floor_estimate_32(x: f32) -> U32 { return u32(x); }

fn floor_estimate_64(x: f32) -> U64 {
    let upper = u32(x * 0x1p-32f);
    return U64(u32(x - f32(upper) * 0x1p32f), upper);
}
