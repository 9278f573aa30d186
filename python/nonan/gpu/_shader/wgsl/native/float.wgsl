// Sums and products of $t by the hardware, wherever all that WGSL leaves open makes no difference
// but the direction of rounding, which the start-up check tests.

fn to_hardware_$t(x: U$w) -> f$w { return bitcast<f$w>($to_scalar(x)); }

// A compiler sees through a bare bitcast, and could then reassociate or contract across it. It
// cannot know that `p.zero` changes nothing.
fn from_hardware_$t(x: f$w) -> U$w {
    return $from_scalar(bitcast<u$w>(x)) ^ from_top_word_$w(p.zero);
}

// With the larger term in the top binade a sum could overflow. With its exponent field above
// $precision + 2, a subnormal term is under a quarter of an ULP, so flushing it changes nothing,
// and a sum is zero or at least half that term's ULP, which is normal.
fn add_$t(x: U$w, y: U$w) -> U$w {
    const LOWEST = (${precision}u + 3u) << ${field_shift}u;
    const TOO_HIGH = (${top_field}u - 1u) << ${field_shift}u;
    let larger = max(top_word_$w(absolute_$t(x)), top_word_$w(absolute_$t(y)));
    if (larger - LOWEST >= TOO_HIGH - LOWEST) & !is_zero_$t(x | y) {
        return add_in_integers_$t(x, y);
    }
    let total = from_hardware_$t(to_hardware_$t(x) + to_hardware_$t(y));
    return select(total, x & y & SIGN_$t, is_zero_$t(total));
}

// Both factors are normal. The product's exponent field is `a + b - bias` or one more, and so from 1
// to 2 below that of infinity.
fn multiply_$t(x: U$w, y: U$w) -> U$w {
    let a = top_word_$w(absolute_$t(x)) >> ${field_shift}u;
    let b = top_word_$w(absolute_$t(y)) >> ${field_shift}u;
    if (max(a - 1u, b - 1u) >= ${top_field}u - 1u) | (a + b - ${bias}u - 1u >= ${top_field}u - 3u) {
        return multiply_in_integers_$t(x, y);
    }
    return from_hardware_$t(to_hardware_$t(x) * to_hardware_$t(y));
}
