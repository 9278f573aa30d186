// Exponentials, roots and powers of $t. The special values of the first two are those of C.

// The modulus is not rounded to the format, so it may overflow where a part does not.
fn exp_$t(bits: $T) -> $T {
    let z = unpack_$t(bits);
    let modulus = exp_$w(z.re);
    let turns = quarter_turns_$w(z.im);
    var power = Complex$w(product_$w(modulus, sine_$w(turns, 1)), product_$w(modulus, sine_$w(turns, 0)));
    power.im = pick_$w(power.im, z.im, z.im.kind == ZERO);
    if (z.re.kind == INFINITE) & !is_finite(z.im.kind) {
        power.re = unit_$w(select(INFINITE, ZERO, z.re.negative), false);
        power.im = unit_$w(select(NAN, ZERO, z.re.negative), z.im.negative);
    }
    return pack_$t(power);
}

// The larger part is √((|re| + |z|) / 2), in which nothing cancels, and the other |im| over twice that.
fn sqrt_$t(bits: $T) -> $T {
    let z = unpack_$t(bits);
    let modulus = root_$w(dot_$w(z.re, z.re, z.im, z.im));
    let sum = sum_$W(widened_$w(magnitude_$w(z.re)), widened_$w(modulus));
    let large = pick_$w(root_$w(scaled_$W(sum, -1)), unit_$w(INFINITE, false), is_infinite_$w(z));
    let height = magnitude_$w(z.im);
    let stays = (large.kind == ZERO) | (height.kind == INFINITE);
    let small = pick_$w(fine_quotient_$w(height, scaled_$w(large, 1)), height, stays);
    let im = with_sign_$w(pick_$w(small, large, z.re.negative), z.im.negative);
    return pack_$t(Complex$w(pick_$w(large, small, z.re.negative), im));
}

// Good to 2^(5 - $W) in norm. Far beyond every format's range, only the direction is kept, so that
// no exponent overflows.
fn wide_complex_product_$w(x: Complex$W, y: Complex$W) -> Complex$W {
    var re = sum_$W(product_$W(x.re, y.re), negated_$W(product_$W(x.im, y.im)));
    var im = sum_$W(product_$W(x.re, y.im), product_$W(x.im, y.re));
    re.exponent = select(re.exponent, im.exponent, re.kind == ZERO);
    im.exponent = select(im.exponent, re.exponent, im.kind == ZERO);
    let top = max(re.exponent, im.exponent);
    let back = clamp(top, -0x100000, 0x100000) - top;
    return Complex$W(scaled_$W(re, back), scaled_$W(im, back));
}

// By repeated squaring at twice the width, for 0 < |n| < 2^30. An infinity is boxed, as in a product.
fn whole_power_$w(z: Complex$w, n: i32) -> Complex$w {
    let boxed = boxed_if_infinite_$w(z);
    var base = Complex$W(widened_$w(boxed.re), widened_$w(boxed.im));
    if n < 0 {
        let norm = dot_$w(boxed.re, boxed.re, boxed.im, boxed.im);
        // A quotient has too few places for a large power, so Newton's method doubles them.
        let rough = quotient_$W(unit_$W(ORDINARY, false), norm);
        let excess = sum_$W(unit_$W(ORDINARY, false), negated_$W(product_$W(rough, norm)));
        let inverse = sum_$W(rough, product_$W(rough, excess));
        base = Complex$W(product_$W(base.re, inverse), negated_$W(product_$W(base.im, inverse)));
    }
    var power = base;
    // Two turns for each bit below the leading one: a squaring, and a product if the bit is set.
    let size = u32(abs(n));
    var turns = 2u * firstLeadingBit(size);
    for (var i = 0u; i < 58u; i++) {
        if turns == 0u {
            break;
        }
        turns--;
        let squares = (turns & 1u) == 1u;
        if squares | (((size >> (turns / 2u)) & 1u) == 1u) {
            let factor = Complex$W(pick_$W(base.re, power.re, squares), pick_$W(base.im, power.im, squares));
            power = wide_complex_product_$w(power, factor);
        }
    }
    var result = Complex$w(narrowed_$W(power.re), narrowed_$W(power.im));
    if is_infinite_$w(z) {
        result.re.kind |= select(INFINITE, ZERO, n < 0);
        result.im.kind |= select(INFINITE, ZERO, (n < 0) | (z.im.kind == ZERO));
    }
    if (n < 0) & (z.re.kind == ZERO) & (z.im.kind == ZERO) {
        result = Complex$w(unit_$w(INFINITE, false), unit_$w(NAN, false));
    }
    return result;
}

fn power_$t(x: $T, y: $T) -> $T {
    if is_zero_$t(y) {
        return ONE_$t;
    }
    let exponent = unpack_$t(y);
    let parts = split_$w(widened_$w(exponent.re));
    if (exponent.im.kind == ZERO) & (parts.fraction.kind == ZERO) & (exponent.re.exponent < 30) {
        return pack_$t(whole_power_$w(unpack_$t(x), parts.whole));
    }
    return exp_$t(times_log_$t(y, x));
}
