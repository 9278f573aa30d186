// log|Γ| and its derivative, of $w-bit numbers.
//
// From 8 on they follow their asymptotic series. Below that, Γ(x + 1) = x·Γ(x) moves the argument
// to where a polynomial holds, which has the function's zero as a factor.

fn is_asymptotic_$w(x: Number$w) -> bool { return (x.kind == ORDINARY) & (x.exponent >= 3); }

fn half_$w() -> Number$w { return scaled_$w(one_$w(), -1); }

// For a finite x that is not negative.
fn gammaln_of_positive_$w(x: Number$w) -> Number$w {
    let is_large = is_asymptotic_$w(x);
    let parts = split_$w(widened_$w(x));
    // What lies between Γ(x) and Γ(2 + fraction).
    var factors = pick_$w(one_$w(), x, is_large | (parts.whole < 2));
    let count = select(select(parts.whole - 2, 1, parts.whole == 0), 0, is_large);
    for (var i = 0u; i < 6u && i32(i) < count; i++) {
        let step = select(-1 - i32(i), 1, parts.whole == 0);
        factors = product_$w(factors, sum_$w(x, small_integer_$w(step)));
    }
    let logarithm = log_$w(factors);
    if is_large {
        let r = fine_quotient_$w(one_$w(), x);
        let tail = sum_$w(stirling_offset_$w(), product_$w(r, gammaln_tail_$w(product_$w(r, r))));
        let lead = product_$w(difference_$w(x, half_$w()), difference_$w(logarithm, one_$w()));
        return sum_$w(lead, tail);
    }
    let near_two = product_$w(parts.fraction, gammaln_ratio_$w(parts.fraction));
    return sum_$w(near_two, pick_$w(logarithm, negated_$w(logarithm), parts.whole < 2));
}

// Below zero, Γ(x)·Γ(-x) = -π / (x·sin(πx)).
fn gammaln_$w(x: Number$w) -> Number$w {
    if x.kind != ORDINARY {
        return unit_$w(max(x.kind, INFINITE), x.negative & (x.kind == INFINITE));
    }
    let of_size = gammaln_of_positive_$w(magnitude_$w(x));
    if !x.negative {
        return of_size;
    }
    let sine = sine_$w(split_$w(widened_$w(scaled_$w(x, 1))), 0);
    let ratio = fine_quotient_$w(pi_$w(), magnitude_$w(product_$w(x, sine)));
    return difference_$w(log_$w(ratio), of_size);
}

// For a finite x that is not negative.
fn digamma_of_positive_$w(x: Number$w) -> Number$w {
    if is_asymptotic_$w(x) {
        let r = fine_quotient_$w(one_$w(), x);
        let square = product_$w(r, r);
        let tail = sum_$w(scaled_$w(r, -1), product_$w(square, digamma_tail_$w(square)));
        return difference_$w(log_$w(x), tail);
    }
    let parts = split_$w(sum_$W(widened_$w(x), widened_$w(half_$w())));
    let from_root = narrowed_$W(sum_$W(widened_$w(parts.fraction), digamma_root_offset_$W()));
    // The sum of reciprocals between ψ(x) and ψ(3/2 + fraction), over their common denominator.
    let is_small = parts.whole == 1;
    var numerator = unit_$w(select(ZERO, ORDINARY, is_small), true);
    var denominator = pick_$w(one_$w(), x, is_small);
    for (var i = 0u; i < 6u && i32(i) < parts.whole - 2; i++) {
        let factor = sum_$w(x, small_integer_$w(-1 - i32(i)));
        numerator = sum_$w(product_$w(numerator, factor), denominator);
        denominator = product_$w(denominator, factor);
    }
    let near_root = product_$w(from_root, digamma_ratio_$w(parts.fraction));
    return sum_$w(near_root, fine_quotient_$w(numerator, denominator));
}

// Below zero, ψ(x) = ψ(1 - x) - π / tan(πx).
fn digamma_$w(x: Number$w) -> Number$w {
    if !is_finite(x.kind) {
        return nan_if_$w(x, x.negative);
    }
    let value = digamma_of_positive_$w(pick_$w(x, difference_$w(one_$w(), x), x.negative));
    if !x.negative {
        return value;
    }
    let turns = split_$w(widened_$w(scaled_$w(x, 1)));
    let sine = sine_$w(turns, 0);
    let pole = fine_quotient_$w(product_$w(pi_$w(), sine_$w(turns, 1)), sine);
    return nan_if_$w(difference_$w(value, pole), (sine.kind == ZERO) & (x.kind != ZERO));
}
