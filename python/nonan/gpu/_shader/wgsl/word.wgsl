// Unsigned integers of one word: the base case of multiword.wgsl.

alias U32 = u32;
alias U64 = vec2<u32>;
alias U128 = vec4<u32>;

fn from_word_32(x: u32) -> U32 { return x; }

fn from_top_word_32(x: u32) -> U32 { return x; }

fn low_word_32(x: U32) -> u32 { return x; }

fn top_word_32(x: U32) -> u32 { return x; }

fn is_zero_32(x: U32) -> bool { return x == 0u; }

fn less_32(a: U32, b: U32) -> bool { return a < b; }

fn add_32(a: U32, b: U32) -> U32 { return a + b; }

fn sub_32(a: U32, b: U32) -> U32 { return a - b; }

fn shl_32(x: U32, count: u32) -> U32 { return x << count; }

fn shr_32(x: U32, count: u32) -> U32 { return x >> count; }

fn leading_zeros_32(x: U32) -> u32 { return 31u - firstLeadingBit(x); }

fn mul_low_32(a: U32, b: U32) -> U32 { return a * b; }

fn mul_wide_32(a: U32, b: U32) -> U64 {
    let x = vec2(a & 0xffffu, a >> 16u);
    let y = vec2(b & 0xffffu, b >> 16u);
    let first = x[1] * y[0] + ((x[0] * y[0]) >> 16u);
    let second = x[0] * y[1] + (first & 0xffffu);
    return U64(a * b, x[1] * y[1] + (first >> 16u) + (second >> 16u));
}

fn lower_64(x: U64) -> U32 { return x.x; }

fn upper_64(x: U64) -> U32 { return x.y; }

fn lower_128(x: U128) -> U64 { return x.xy; }

fn upper_128(x: U128) -> U64 { return x.zw; }

// Shifts by the whole words in `count` bits.
fn words_up_64(x: U64, count: u32) -> U64 { return select(x, U64(0u, x.x), count >= 32u); }

fn words_down_64(x: U64, count: u32) -> U64 { return select(x, U64(x.y, 0u), count >= 32u); }

fn words_up_128(x: U128, count: u32) -> U128 {
    let moved = select(x, U128(0u, 0u, x.xy), count >= 64u);
    return select(moved, U128(0u, moved.xyz), (count & 32u) != 0u);
}

fn words_down_128(x: U128, count: u32) -> U128 {
    let moved = select(x, U128(x.zw, 0u, 0u), count >= 64u);
    return select(moved, U128(moved.yzw, 0u), (count & 32u) != 0u);
}
