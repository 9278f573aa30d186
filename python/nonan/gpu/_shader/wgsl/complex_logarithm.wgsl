// The logarithms of $t, and their products.

fn factor_of_$w(x: Number$w) -> Factor$w {
    let zero = x.kind == ZERO;
    let digits = select(shr_$w(x.significand, 1u), U$w(), zero);
    return Factor$w(x.negative, select(x.exponent + $bias, EXPONENT_OF_ZERO, zero), digits);
}

// Truncates a number that can be lifted.
fn number_of_$W(x: Wide$W) -> Number$w {
    let lifted = lifted_$W(x);
    let significand = upper_$W(shl_$W(lifted.digits, 1u));
    return Number$w(ORDINARY, x.negative, lifted.exponent + 1 - $bias, significand);
}

fn norm_of_$w(z: Complex$w) -> Wide$W { return wide_norm_$w(factor_of_$w(z.re), factor_of_$w(z.im)); }

// lead + |y|², to its own precision however much the terms cancel. `lead` ends in two zeros.
fn excess_of_norm_$w(lead: Number$w, y: Complex$w) -> Number$w {
    let first = factor_of_$w(lead);
    let norm = norm_of_$w(y);
    let sum = wide_sum_$W(
        Wide$W(first.negative, first.exponent, U$W(U$w(), shr_$w(first.digits, 1u))),
        Wide$W(false, norm.exponent + 1, shr_$W(norm.digits, 1u)),
    ).value;
    // It has lost under 3 units.
    if top_word_$W(sum.digits) >= 4u {
        return number_of_$W(sum);
    }
    // Adding the larger square first makes any cancellation exact.
    let swap = smaller_$w(y.re, y.im);
    var excess = widened_$w(lead);
    for (var i = 0u; i < 2u; i++) {
        let part = pick_$w(y.re, y.im, swap == (i == 0u));
        excess = sum_$W(excess, exact_product_$w(part, part));
    }
    return narrowed_$W(excess);
}

// log(u), given that |u|² - 1 = lead + |y|², so that the real part is accurate near the unit circle.
fn complex_logarithm_$w(u: Complex$w, lead: Number$w, y: Complex$w) -> Complex$w {
    var norm = number_of_$W(norm_of_$w(u));
    norm.significand |= top_bit_$w();
    norm.kind = select(max(u.re.kind, u.im.kind), u.re.kind & u.im.kind, is_finite_$w(u));
    norm.kind = select(norm.kind, INFINITE, is_infinite_$w(u));
    return Complex$w(scaled_$w(logarithm_$w(norm, excess_of_norm_$w(lead, y), true), -1), argument_$w(u));
}

// An unrounded logarithm times x, in that order. The rules for a non-finite x ask which parts of the
// other factor are zero, and there a part that underflows counts as zero.
fn times_unrounded_$t(bits: U$W, factor: Complex$w) -> U$W {
    let c = factor_$part(real_$t(bits));
    let d = factor_$part(imag_$t(bits));
    let quick = quick_product_$w(factor_of_$w(factor.re), factor_of_$w(factor.im), c, d);
    if quick.sure & are_usual_$w(c, d, c, d) & is_finite_$w(factor) {
        return quick.bits;
    }
    let x = unpack_$t(bits);
    var y = factor;
    if !is_finite_$w(x) {
        y = unpack_$t(pack_$t(factor));
    }
    return pack_$t(complex_product_$w(y, x));
}

fn times_log_$t(x: U$W, bits: U$W) -> U$W {
    let y = unpack_$t(bits);
    return times_unrounded_$t(x, complex_logarithm_$w(y, unit_$w(ORDINARY, true), y));
}

fn times_log1p_$t(x: U$W, bits: U$W) -> U$W {
    let y = unpack_$t(bits);
    let u = Complex$w(one_plus_$w(y.re), y.im);
    return times_unrounded_$t(x, complex_logarithm_$w(u, scaled_$w(y.re, 1), y));
}
