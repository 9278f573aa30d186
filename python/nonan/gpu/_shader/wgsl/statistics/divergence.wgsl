// Divergences of $w-bit numbers that are positive and finite.

fn are_positive_$w(x: Number$w, y: Number$w) -> bool {
    return ((x.kind | y.kind) == ORDINARY) & !(x.negative | y.negative);
}

// log(x / y), from the difference, which is exact where the two are near.
fn log_of_quotient_$w(x: Number$w, y: Number$w) -> Number$w {
    let gap = difference_$w(x, y);
    let excess = fine_quotient_$w(magnitude_$w(gap), pick_$w(y, x, gap.negative));
    return with_sign_$w(log1p_$w(excess), gap.negative);
}

// With s = 2(x - y) / (x + y), it is (x - y)·s/2 + x·(2·atanh(s/2) - s). From |s| = 1/2 on, the
// terms of the plain formula cancel by a factor under 6.
fn divergence_$w(x: Number$w, y: Number$w) -> Number$w {
    let gap = difference_$w(x, y);
    let s = scaled_$w(fine_quotient_$w(gap, sum_$w(x, y)), 1);
    if (s.kind == ORDINARY) & (s.exponent >= -1) {
        return difference_$w(product_$w(x, log_of_quotient_$w(x, y)), gap);
    }
    let square = product_$w(s, s);
    let tail = product_$w(product_$w(s, square), atanh_tail_$w(square));
    return sum_$w(scaled_$w(product_$w(gap, s), -1), product_$w(x, tail));
}
