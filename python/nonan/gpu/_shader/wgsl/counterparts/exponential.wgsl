// Exponentials, powers, hyperbolic functions, and their inverses, of $w-bit numbers.
//
// No exponent overflows, so the textbook formulas serve wherever they do not cancel. Each result is
// within 2^(7 - $w) of its value, and with 8 or more bits beyond the format's, rounding is faithful.

// 2^whole · (1 + fraction), which is 2^t. Beyond ±2^14, where every format has long overflowed, t
// is brought back to about there.
fn raised_$w(t: Number$W) -> Split$w {
    let is_infinite = t.kind == INFINITE;
    let exponent = select(min(t.exponent, 14), 14, is_infinite);
    let kind = select(t.kind, ORDINARY, is_infinite);
    let parts = split_$w(Number$W(kind, t.negative, exponent, t.significand));
    return Split$w(parts.whole, product_$w(parts.fraction, exp2m1_ratio_$w(parts.fraction)));
}

fn joined_$w(power: Split$w) -> Number$w {
    return scaled_$w(sum_$w(one_$w(), power.fraction), power.whole);
}

fn raised_e_$w(x: Number$w) -> Split$w {
    return raised_$w(product_$W(widened_$w(x), log2_of_e_$W()));
}

fn exp2_$w(x: Number$w) -> Number$w { return joined_$w(raised_$w(widened_$w(x))); }

fn exp_$w(x: Number$w) -> Number$w { return joined_$w(raised_e_$w(x)); }

fn expm1_$w(x: Number$w) -> Number$w {
    let power = raised_e_$w(x);
    return pick_$w(difference_$w(joined_$w(power), one_$w()), power.fraction, power.whole == 0);
}

fn expit_$w(x: Number$w) -> Number$w {
    return fine_quotient_$w(one_$w(), sum_$w(one_$w(), exp_$w(negated_$w(x))));
}

fn sinh_$w(x: Number$w) -> Number$w {
    let excess = expm1_$w(magnitude_$w(x));
    let twice = sum_$w(excess, fine_quotient_$w(excess, sum_$w(excess, one_$w())));
    return with_sign_$w(scaled_$w(twice, -1), x.negative);
}

fn cosh_$w(x: Number$w) -> Number$w {
    let power = exp_$w(x);
    return scaled_$w(sum_$w(power, fine_quotient_$w(one_$w(), power)), -1);
}

fn tanh_$w(x: Number$w) -> Number$w {
    let excess = expm1_$w(scaled_$w(magnitude_$w(x), 1));
    let ratio = fine_quotient_$w(excess, sum_$w(excess, scaled_$w(one_$w(), 1)));
    return with_sign_$w(ratio, x.negative);
}

fn log2_$w(x: Number$w) -> Number$w { return product_$w(log_$w(x), log2_of_e_$w()); }

fn log10_$w(x: Number$w) -> Number$w { return product_$w(log_$w(x), log10_of_e_$w()); }

// log1p(|x| + x² / (1 + √(1 + x²))).
fn arcsinh_$w(x: Number$w) -> Number$w {
    let square = product_$w(x, x);
    let root = root_$w(widened_$w(sum_$w(one_$w(), square)));
    let excess = sum_$w(magnitude_$w(x), fine_quotient_$w(square, sum_$w(one_$w(), root)));
    return pick_$w(with_sign_$w(log1p_$w(excess), x.negative), x, x.kind == INFINITE);
}

// log1p(x - 1 + √((x - 1)(x + 1))).
fn arccosh_$w(x: Number$w) -> Number$w {
    let below = difference_$w(x, one_$w());
    let root = root_$w(exact_product_$w(below, sum_$w(x, one_$w())));
    return nan_if_$w(log1p_$w(sum_$w(below, root)), below.negative);
}

// log1p(2|x| / (1 - |x|)) / 2.
fn arctanh_$w(x: Number$w) -> Number$w {
    let size = magnitude_$w(x);
    let excess = fine_quotient_$w(scaled_$w(size, 1), difference_$w(one_$w(), size));
    return with_sign_$w(scaled_$w(log1p_$w(excess), -1), x.negative);
}

// With the special cases of C's `pow`. The logarithm is wide, since 2^t magnifies an error in t.
fn power_$w(x: Number$w, y: Number$w) -> Number$w {
    let log_size = wide_log2_$w(magnitude_$w(x));
    let size = joined_$w(raised_$w(product_$W(log_size, widened_$w(y))));
    let parts = split_$w(widened_$w(y));
    let is_one = (y.kind == ZERO) | ((log_size.kind == ZERO) & (!x.negative | (y.kind != NAN)));
    let is_complex = x.negative & ((x.kind | parts.fraction.kind) == ORDINARY);
    let is_odd = (parts.fraction.kind == ZERO) & ((parts.whole & 1) == 1);
    return with_sign_$w(nan_if_$w(pick_$w(size, one_$w(), is_one), is_complex), x.negative & is_odd);
}
