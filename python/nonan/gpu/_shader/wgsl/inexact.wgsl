// The ops that real and complex $t derive alike from their arithmetic.

fn subtract_$t(x: $T, y: $T) -> $T { return add_$t(x, negative_$t(y)); }

fn reciprocal_$t(x: $T) -> $T { return divide_$t(ONE_$t, x); }

fn log_$t(y: $T) -> $T { return times_log_$t(ONE_$t, y); }

fn log1p_$t(y: $T) -> $T { return times_log1p_$t(ONE_$t, y); }

// The guards are branches, as in guarded.wgsl.
fn div_or_$t(x: $T, y: $T, fill: $T) -> $T {
    if is_zero_$t(y) {
        return fill;
    }
    return divide_$t(x, y);
}

fn reciprocal_no_nan_$t(x: $T) -> $T { return div_no_nan_$t(ONE_$t, x); }

fn chain_product_$t(x: $T, y: $T) -> $T {
    if is_zero_$t(x) {
        return $T();
    }
    return mul_no_nan_$t(x, y);
}

fn chain_quotient_$t(x: $T, y: $T) -> $T {
    if isinf_$t(y) == 1u {
        return $T();
    }
    return xdivy_$t(x, y);
}
