// Written by scripts/gpu_logarithms.py; do not edit.

// log(m) / (m - 1) within 2^-30.1, with 31 places. `gap` is |m - 1|, with 32.
fn log_ratio_32(gap: U32, below_one: bool) -> U32 {
    // Flipping a truncated product's bits negates it, and rounds it down all the same.
    let flip = select(0xffffffffu, 0u, below_one);
    var total = 0x0869a581u;
    total = (mul_high_32(total, gap) ^ flip) + 0x0edfe56au;
    total = (mul_high_32(total, gap) ^ flip) + 0x0f4a6ff4u;
    total = (mul_high_32(total, gap) ^ flip) + 0x0fe60c94u;
    total = (mul_high_32(total, gap) ^ flip) + 0x123114ceu;
    total = (mul_high_32(total, gap) ^ flip) + 0x15554c11u;
    total = (mul_high_32(total, gap) ^ flip) + 0x199a6e56u;
    total = (mul_high_32(total, gap) ^ flip) + 0x2000053bu;
    total = (mul_high_32(total, gap) ^ flip) + 0x2aaaa818u;
    total = (mul_high_32(total, gap) ^ flip) + 0x3ffffff3u;
    total = (mul_high_32(total, gap) ^ flip) + 0x80000001u;
    return total;
}

// atanh(s) / s - 1 within s² · 2^-59.7, for |s| ≤ 3 - √8. Both have 64 places.
fn atanh_excess_64(square: U64) -> U64 {
    var total = U64(0xf380aa65u, 0x10c044ccu);
    total = add_64(mul_high_64(total, square), U64(0x5cacca60u, 0x10fbe84fu));
    total = add_64(mul_high_64(total, square), U64(0xbecd92c0u, 0x13b1c35fu));
    total = add_64(mul_high_64(total, square), U64(0x19656027u, 0x1745cf90u));
    total = add_64(mul_high_64(total, square), U64(0x1603322du, 0x1c71c720u));
    total = add_64(mul_high_64(total, square), U64(0x8ed916b5u, 0x24924924u));
    total = add_64(mul_high_64(total, square), U64(0x33346f60u, 0x33333333u));
    total = add_64(mul_high_64(total, square), U64(0x55555543u, 0x55555555u));
    return mul_high_64(total, square);
}
