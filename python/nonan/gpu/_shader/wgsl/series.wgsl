// Written by scripts/gpu_series.py; do not edit.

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

// atanh(s) / s - 1 within s² · 2^-59.7, for s² ≤ 0.02944. Both have 64 places.
fn atanh_excess_64(square: U64) -> U64 {
    var total = U64(0xf380aa65u, 0x10c044ccu);
    total = add_64(U64(0x5cacca60u, 0x10fbe84fu), mul_high_64(total, square));
    total = add_64(U64(0xbecd92c0u, 0x13b1c35fu), mul_high_64(total, square));
    total = add_64(U64(0x19656027u, 0x1745cf90u), mul_high_64(total, square));
    total = add_64(U64(0x1603322du, 0x1c71c720u), mul_high_64(total, square));
    total = add_64(U64(0x8ed916b5u, 0x24924924u), mul_high_64(total, square));
    total = add_64(U64(0x33346f60u, 0x33333333u), mul_high_64(total, square));
    total = add_64(U64(0x55555543u, 0x55555555u), mul_high_64(total, square));
    return mul_high_64(total, square);
}

// 1 - atan(s) / s within s² · 2^-30.8, for s² ≤ 0.17158. Both have 32 places.
fn atan_deficit_32(square: U32) -> U32 {
    var total = 0x0cec4b18u;
    total = sub_32(0x16143f1eu, mul_high_32(total, square));
    total = sub_32(0x1c57ba19u, mul_high_32(total, square));
    total = sub_32(0x249142dcu, mul_high_32(total, square));
    total = sub_32(0x33332f62u, mul_high_32(total, square));
    total = sub_32(0x55555553u, mul_high_32(total, square));
    return mul_high_32(total, square);
}

// 1 - atan(s) / s within s² · 2^-59.6, for s² ≤ 0.17158. Both have 64 places.
fn atan_deficit_64(square: U64) -> U64 {
    var total = U64(0x85cc3578u, 0x042b4408u);
    total = sub_64(U64(0x335796feu, 0x08d99519u), mul_high_64(total, square));
    total = sub_64(U64(0x86988442u, 0x0ba6eb3fu), mul_high_64(total, square));
    total = sub_64(U64(0xc782e012u, 0x0d63d3deu), mul_high_64(total, square));
    total = sub_64(U64(0x1252857bu, 0x0f0cd084u), mul_high_64(total, square));
    total = sub_64(U64(0x6a87226fu, 0x1110e87eu), mul_high_64(total, square));
    total = sub_64(U64(0x7e8f73bau, 0x13b1392du), mul_high_64(total, square));
    total = sub_64(U64(0xde250b3fu, 0x1745d165u), mul_high_64(total, square));
    total = sub_64(U64(0x3045ba52u, 0x1c71c71cu), mul_high_64(total, square));
    total = sub_64(U64(0x91afcc75u, 0x24924924u), mul_high_64(total, square));
    total = sub_64(U64(0x3332a649u, 0x33333333u), mul_high_64(total, square));
    total = sub_64(U64(0x55555540u, 0x55555555u), mul_high_64(total, square));
    return mul_high_64(total, square);
}
