// Products and quotients of $t for the usual case: every part of the operands and of the
// result is normal or zero, and no sum cancels by a whole word unless to zero. That spares them
// kinds, sticky bits and long shifts. Anything else is left to complex_number.wgsl.

// ±digits · 2^(exponent - $bias + 2 - $w), whose leading bit is the second. A zero has no digits.
struct Factor$w {
    negative: bool,
    exponent: i32,
    digits: U$w,
}

// ±digits · 2^(exponent - $bias + 3 - $W), with the top bit clear. Once the next bit is set,
// `exponent` is one short of the field, to which rounding adds the leading bit and any carry.
struct Wide$W {
    negative: bool,
    exponent: i32,
    digits: U$W,
}

// A sum of two products. If `truncated`, the smaller lost under one unit of `digits`.
struct Dot$W {
    value: Wide$W,
    truncated: bool,
}

fn factor_$part(x: U$w) -> Factor$w {
    let field = (top_word_$w(x) >> ${field_shift}u) & ${top_field}u;
    let fraction = shl_$w(x, ${w}u - 1u - ${precision}u) & ~from_top_word_$w(0xc0000000u);
    let zero = is_zero_$part(x);
    return Factor$w(
        is_negative_$part(x),
        select(i32(field), EXPONENT_OF_ZERO, zero),
        fraction | from_top_word_$w(select(0x40000000u, 0u, zero)),
    );
}

// Whether no factor is subnormal, infinite or NaN.
fn are_usual_$w(a: Factor$w, b: Factor$w, c: Factor$w, d: Factor$w) -> bool {
    let highest = max(max(a.exponent, b.exponent), max(c.exponent, d.exponent));
    let nearest_zero = min(min(u32(a.exponent), u32(b.exponent)), min(u32(c.exponent), u32(d.exponent)));
    return (highest < $top_field) & (nearest_zero != 0u);
}

// Its digits are from 2^($W - 4) to 2^($W - 2), or zero.
fn wide_product_$w(a: Factor$w, b: Factor$w, negative: bool) -> Wide$W {
    return Wide$W(negative, a.exponent + b.exponent + (1 - $bias), mul_wide_$w(a.digits, b.digits));
}

// The sign of a zero sum is IEEE's.
fn wide_sum_$W(a: Wide$W, b: Wide$W) -> Dot$W {
    const TRAILING_ZEROS = 2u * (${w}u - 1u - ${precision}u);
    let swap = a.exponent < b.exponent;
    let exponent = max(a.exponent, b.exponent);
    let gap = u32(exponent - min(a.exponent, b.exponent));
    let large = select(a.digits, b.digits, swap);
    let small = shr_$W(select(b.digits, a.digits, swap), min(gap, ${W}u - 1u));
    // large - small is the complement of ~large + small. If that sum is not negative, the
    // difference is, and its size is the sum plus one.
    let opposed = a.negative != b.negative;
    let sum = add_$W(flipped_if_$W(large, opposed), small);
    let flipped = top_word_$W(sum) >= 0x80000000u;
    let overtaken = opposed & !flipped;
    let digits = add_$W(flipped_if_$W(sum, flipped), from_word_$W(u32(overtaken)));
    let negative = (a.negative != (opposed & (swap != overtaken))) & !(opposed & is_zero_$W(digits));
    let truncated = gap - (TRAILING_ZEROS + 1u) < 0x8000u;
    return Dot$W(Wide$W(negative, exponent, digits), truncated);
}

fn wide_norm_$w(c: Factor$w, d: Factor$w) -> Wide$W {
    return wide_sum_$W(wide_product_$w(c, c, false), wide_product_$w(d, d, false)).value;
}

// With the leading bit second from the top, if it was in the top word.
fn lifted_$W(x: Wide$W) -> Wide$W {
    let shift = leading_zeros_32(top_word_$W(x.digits) | 1u) - 1u;
    return Wide$W(x.negative, x.exponent - i32(shift), shl_within_word_$W(x.digits, shift));
}

// The upper half of a lifted number, plus half of the last place that $part has.
fn raised_$part(x: Wide$W) -> U$w {
    return add_$w(upper_$W(x.digits), from_word_$w(1u << (${w}u - 2u - ${precision}u)));
}

// Rounds to nearest, and a tie up. It is unsure of a result that is neither normal nor zero, and of
// a number that could not be lifted.
fn rounded_$part(x: Wide$W) -> Attempt$w {
    let kept = shr_$w(raised_$part(x), ${w}u - 1u - ${precision}u);
    let size = add_$w(kept, from_top_word_$w(u32(x.exponent) << ${field_shift}u));
    let normal = (top_word_$W(x.digits) >= 0x40000000u) & (u32(x.exponent) < ${top_field}u - 1u);
    let bits = select(U$w(), size, normal) | select(U$w(), SIGN_$part, x.negative);
    return Attempt$w(bits, normal | is_zero_$W(x.digits));
}

// Ties are whole numbers of units, so truncation can mislead only by landing on one.
fn rounded_dot_$part(dot: Dot$W) -> Attempt$w {
    let x = lifted_$W(dot.value);
    let dropped = low_word_$w(raised_$part(x)) << (33u + ${precision}u - ${w}u);
    let tie = is_zero_$w(lower_$W(x.digits) | from_word_$w(dropped));
    let up = rounded_$part(x);
    return Attempt$w(up.bits & ~from_word_$w(u32(tie)), up.sure & !(tie & dot.truncated));
}

// Each operand is within 2^(5 - $W) of its value: a truncated sum has cancelled by at most a bit.
// With the error of the division itself, the quotient is within 2^-$sure_places of its leading bit.
fn rounded_ratio_$part(dot: Dot$W, norm: Wide$W) -> Attempt$w {
    const TO_TOP = ${precision}u + 1u;
    const SLACK = 1u << (31u + ${precision}u - ${sure_places}u);
    let x = lifted_$W(dot.value);
    // The bit is set already, unless the divisor is zero: an estimate must not divide by that.
    let ratio = near_ratio_$W(x.digits, norm.digits | from_top_word_$W(0x40000000u));
    let q = lifted_$W(Wide$W(x.negative, x.exponent - norm.exponent + ($bias - 1), ratio));
    let near_tie = top_word_$W(shl_$W(q.digits, TO_TOP)) - (0x80000000u - SLACK) < 2u * SLACK;
    let up = rounded_$part(q);
    let was_lifted = top_word_$W(x.digits) >= 0x40000000u;
    return Attempt$w(up.bits, up.sure & !near_tie & (was_lifted | is_zero_$W(x.digits)));
}

// ac ± bd. Where d is zero, it is the first term alone. Adding -0 leaves even a zero as it is.
fn wide_dot_$w(a: Factor$w, c: Factor$w, b: Factor$w, d: Factor$w, minus: bool) -> Dot$W {
    let negative = ((b.negative != d.negative) != minus) | (d.exponent == EXPONENT_OF_ZERO);
    return wide_sum_$W(wide_product_$w(a, c, a.negative != c.negative), wide_product_$w(b, d, negative));
}

fn quick_product_$w(a: Factor$w, b: Factor$w, c: Factor$w, d: Factor$w) -> Attempt$W {
    let re = rounded_dot_$part(wide_dot_$w(a, c, b, d, true));
    let im = rounded_dot_$part(wide_dot_$w(b, c, a, d, false));
    return Attempt$W(U$W(re.bits, im.bits), re.sure & im.sure);
}

fn multiply_$t(x: U$W, y: U$W) -> U$W {
    let a = factor_$part(real_$t(x));
    let b = factor_$part(imag_$t(x));
    let c = factor_$part(real_$t(y));
    let d = factor_$part(imag_$t(y));
    let quick = quick_product_$w(a, b, c, d);
    var z = quick.bits;
    if !(are_usual_$w(a, b, c, d) & quick.sure) {
        z = pack_$t(complex_product_$w(unpack_$t(x), unpack_$t(y)));
    }
    return z;
}

fn divide_$t(x: U$W, y: U$W) -> U$W {
    let a = factor_$part(real_$t(x));
    let b = factor_$part(imag_$t(x));
    let c = factor_$part(real_$t(y));
    let d = factor_$part(imag_$t(y));
    let norm = lifted_$W(wide_norm_$w(c, d));
    let re = rounded_ratio_$part(wide_dot_$w(a, c, b, d, false), norm);
    let im = rounded_ratio_$part(wide_dot_$w(b, c, a, d, true), norm);
    var z = U$W(re.bits, im.bits);
    if !(are_usual_$w(a, b, c, d) & re.sure & im.sure) | is_zero_$t(y) {
        z = pack_$t(complex_quotient_$w(unpack_$t(x), unpack_$t(y)));
    }
    return z;
}
