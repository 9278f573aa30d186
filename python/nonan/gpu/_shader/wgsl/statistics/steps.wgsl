// The steps of the statistics on $t, which src/math/scaling.rs and exp.rs describe.

fn exponent_$t(x: U$w) -> U$w {
    let n = unpack_$t(x);
    return pack_$t(small_integer_$w(select(-8192, n.exponent & -2, n.kind == ORDINARY)));
}

// A whole number, brought within ±4096, where it has long taken every format out of range.
fn as_exponent_$t(x: U$w) -> i32 {
    let n = unpack_$t(x);
    let digits = top_word_$w(n.significand) >> u32(31 - clamp(n.exponent, 0, 12));
    let size = i32(select(select(4096u, 0u, n.kind == ZERO), min(digits, 4096u), n.kind == ORDINARY));
    return select(size, -size, n.negative);
}

fn ldexp_$t(x: U$w, exponent: U$w) -> U$w {
    return pack_$t(scaled_$w(unpack_$t(x), as_exponent_$t(exponent)));
}

fn skip_nan_$t(x: U$w, w: U$w) -> U$w { return select(w, U$w(), isnan_$t(x) == 1u); }

fn exp_below_$t(x: U$w, top: U$w, k: U$w) -> U$w {
    let gap = sum_$W(widened_$w(unpack_$t(x)), widened_$w(negated_$w(unpack_$t(top))));
    let below = pick_$W(gap, unit_$W(ZERO, false), equal_$t(x, top) == 1u);
    let power = joined_$w(raised_$w(product_$W(below, log2_of_e_$W())));
    let is_removed = equal_$t(x, negative_$t(INFINITY_$t)) == 1u;
    return select(pack_$t(scaled_$w(power, as_exponent_$t(k))), U$w(), is_removed);
}
