// Real and complex logarithms of $w-bit numbers.
//
// A real one is within 2^(6 - $w) of its value, and a further product adds 2^(1 - $w). With 8 or
// more bits beyond the format's, that is under half an ULP, so rounding it is faithful.

const ODD_RECIPROCALS_$w = array($odd_reciprocals);

fn small_integer_$w(n: i32) -> Number$w {
    return whole_number_$w(n < 0, from_word_$w(u32(abs(n))));
}

// a / b to 15 places in every 16 bits.
fn fine_quotient_$w(a: Number$w, b: Number$w) -> Number$w {
    return long_quotient_$w(a, b, ${w}u / 16u, 15u);
}

// s - s³/3 + s⁵/5 - ..., which is atan(s), for |s| ≤ tan(π/8).
fn atan_series_$w(s: Number$w) -> Number$w {
    let square = product_$w(s, s);
    // In fixed point: `ratio` has $w binary places, `total` one fewer.
    let ratio = shr_sticky_$w(square.significand, u32(-1 - square.exponent));
    var total = ODD_RECIPROCALS_$w[$atan_terms - 1];
    for (var i = $atan_terms - 2; i >= 0; i--) {
        total = sub_$w(ODD_RECIPROCALS_$w[i], mul_high_$w(total, ratio));
    }
    return product_$w(s, normalized_$w(false, 0, total));
}

// log(u) = k·log(2) + log(m), where u = m · 2^k and √½ ≤ m < √2.
// A caller whose u is rounded passes `excess`, which is u - 1 without that rounding.
//
// If k is not 0 the result is at least log(√2). To the error in log(m), adding in fixed point then
// adds at most 10 · 2^-$w of it, and the rounding of 1 + y in `log1p` 14 · 2^-$w.
fn logarithm_$w(u: Number$w, excess: Number$w, has_excess: bool) -> Number$w {
    if u.negative | (u.kind != ORDINARY) {
        return unit_$w(select(select(u.kind, NAN, u.negative), INFINITE, u.kind == ZERO), u.kind == ZERO);
    }
    let below_one = top_word_$w(u.significand) > $root_two;
    let k = u.exponent + i32(below_one);
    let gap = select(shl_$w(u.significand, 1u), sub_$w(U$w(), u.significand), below_one);
    let z = pick_$w(normalized_$w(below_one, -1, gap), excess, has_excess & (k == 0));
    let log_m = log_near_one_$w(z, gap);
    let size = u32(abs(k));
    let spare = leading_zeros_32(size | 1u);
    let log_power = mul_high_$w(from_top_word_$w(size << spare), $log_two);
    let exponent = select(31 - i32(spare), log_m.exponent, k == 0);
    let negative = select(k < 0, z.negative, k == 0);
    let aligned = shr_$w(log_m.significand, min(u32(exponent - log_m.exponent), ${w}u - 1u));
    var result = normalized_$w(negative, exponent, add_or_sub_$w(log_power, aligned, negative != z.negative));
    result.kind = select(ORDINARY, z.kind, k == 0);
    return result;
}

fn log_$w(y: Number$w) -> Number$w { return logarithm_$w(y, y, false); }

// 1 + y, within 2^(2 - $w) of the larger term, in fewer steps than `sum`. Where the terms cancel it is
// exact if y ends in two zeros.
fn one_plus_$w(y: Number$w) -> Number$w {
    let exponent = select(select(0, -$w, y.kind == ZERO), y.exponent, y.kind == ORDINARY);
    let is_large = exponent >= 0;
    let large = shr_$w(select(top_bit_$w(), y.significand, is_large), 1u);
    let gap = min(u32(abs(exponent)) + 1u, ${w}u - 1u);
    let small = shr_$w(select(y.significand, top_bit_$w(), is_large), gap);
    var u = normalized_$w(y.negative & is_large, max(exponent, 0) + 1, add_or_sub_$w(large, small, y.negative));
    u.kind = select(y.kind, u.kind, is_finite(y.kind));
    return u;
}

fn log1p_$w(y: Number$w) -> Number$w { return logarithm_$w(one_plus_$w(y), y, true); }

// atan2(z.im, z.re), as a multiple of π/4 plus the arc tangent of at most tan(π/8).
fn argument_$w(z: Complex$w) -> Number$w {
    let direction = boxed_if_infinite_$w(z);
    let steep = smaller_$w(direction.re, direction.im);
    let small = magnitude_$w(pick_$w(direction.im, direction.re, steep));
    let large = magnitude_$w(pick_$w(direction.re, direction.im, steep));
    let threshold = Number$w(ORDINARY, false, -2, from_top_word_$w($tan_eighth_pi));
    let diagonal = smaller_$w(product_$w(large, threshold), small);
    var tangent = fine_quotient_$w(
        pick_$w(small, sum_$w(small, negated_$w(large)), diagonal),
        pick_$w(large, sum_$w(small, large), diagonal),
    );
    tangent.kind = select(tangent.kind, ZERO, small.kind == ZERO);
    tangent.negative = tangent.negative != (steep != z.re.negative);
    var eighths = i32(diagonal);
    eighths = select(eighths, 2 - eighths, steep);
    eighths = select(eighths, 4 - eighths, z.re.negative);
    let base = product_$w(small_integer_$w(eighths), Number$w(ORDINARY, false, -1, $quarter_pi));
    var angle = sum_$w(base, atan_series_$w(tangent));
    angle.negative = z.im.negative;
    angle.kind = select(angle.kind, NAN, max(z.re.kind, z.im.kind) == NAN);
    return angle;
}

// log(u), given that |u|² - 1 = lead + |y|². Adding the larger square first makes any cancellation
// exact, so the real part keeps its accuracy near the unit circle.
fn complex_logarithm_$w(u: Complex$w, lead: Number$w, y: Complex$w) -> Complex$w {
    let swap = smaller_$w(y.re, y.im);
    var excess = widened_$w(lead);
    for (var i = 0u; i < 2u; i++) {
        let part = pick_$w(y.re, y.im, swap == (i == 0u));
        excess = sum_$W(excess, exact_product_$w(part, part));
    }
    let norm = sum_$w(product_$w(u.re, u.re), product_$w(u.im, u.im));
    let log_modulus = scaled_$w(logarithm_$w(norm, narrowed_$W(excess), true), -1);
    let re = pick_$w(log_modulus, unit_$w(INFINITE, false), is_infinite_$w(u));
    return Complex$w(re, argument_$w(u));
}

fn complex_log_$w(y: Complex$w) -> Complex$w {
    return complex_logarithm_$w(y, unit_$w(ORDINARY, true), y);
}

fn complex_log1p_$w(y: Complex$w) -> Complex$w {
    let u = Complex$w(sum_$w(unit_$w(ORDINARY, false), y.re), y.im);
    return complex_logarithm_$w(u, scaled_$w(y.re, 1), y);
}
