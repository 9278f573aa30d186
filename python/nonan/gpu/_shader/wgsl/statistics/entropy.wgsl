// The entropies of $t.

fn entr_$t(x: U$w) -> U$w {
    let value = select(times_log_$t(negative_$t(x), x), U$w(), is_zero_$t(x));
    return select(value, negative_$t(INFINITY_$t), less_$t(x, U$w()) == 1u);
}

// Either divergence, where x is not zero and the operands are not both positive and finite.
fn beyond_divergence_$t(x: U$w, y: U$w) -> U$w {
    let both_infinite = equal_$t(x, INFINITY_$t) & equal_$t(y, INFINITY_$t);
    return select(INFINITY_$t, $nan, (isnan_$t(x) | isnan_$t(y) | both_infinite) == 1u);
}

fn rel_entr_$t(x: U$w, y: U$w) -> U$w {
    let a = unpack_$t(x);
    let b = unpack_$t(y);
    if are_positive_$w(a, b) {
        return pack_$t(product_$w(a, log_of_quotient_$w(a, b)));
    }
    let vanishes = !a.negative & (equal_$t(y, INFINITY_$t) == 1u);
    let beyond = beyond_divergence_$t(x, y);
    return select(select(beyond, negative_$t(beyond), vanishes), U$w(), a.kind == ZERO);
}

fn kl_div_$t(x: U$w, y: U$w) -> U$w {
    let a = unpack_$t(x);
    let b = unpack_$t(y);
    if are_positive_$w(a, b) {
        return pack_$t(divergence_$w(a, b));
    }
    return select(beyond_divergence_$t(x, y), y, (a.kind == ZERO) & (less_equal_$t(U$w(), y) == 1u));
}

fn log_of_ratio_$t(x: U$w, y: U$w) -> U$w {
    let a = unpack_$t(x);
    let b = unpack_$t(y);
    if are_positive_$w(a, b) {
        return pack_$t(log_of_quotient_$w(a, b));
    }
    let beyond = beyond_divergence_$t(x, y);
    let is_flat = (less_equal_$t(x, U$w()) | less_$t(y, U$w())) == 1u;
    return select(select(beyond, negative_$t(beyond), less_$t(x, y) == 1u), U$w(), is_flat);
}
