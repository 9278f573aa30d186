// Trigonometric functions of $w-bit numbers and their inverses, within 2^(7 - $w) of their values.

// The digits of `upper` and then `lower`, without the first few.
fn window_$w(upper: U$W, lower: U$W, skipped: u32) -> U$W {
    return shl_$W(upper, skipped) | shr_$W(shr_$W(lower, 1u), ${W}u - 1u - skipped);
}

// x · 2/π, modulo 4, by Payne and Hanek's method: of the digits of 2/π, the earlier ones give only
// multiples of 4, and the later ones too little to matter. It is good to 2^(3 - $W), and no float32
// comes within 2^-30 of a whole number, nor a float64 within 2^-62.
fn quarter_turns_$w(x: Number$w) -> Split$w {
    if (x.kind != ORDINARY) | (x.exponent < -1) {
        return Split$w(0, nan_if_$w(product_$w(x, two_over_pi_$w()), x.kind == INFINITE));
    }
    let first = u32(x.exponent + $w - 1);
    let group = first / ${W}u;
    let second = digits_of_two_over_pi_$w(group + 1u);
    let leading = window_$w(digits_of_two_over_pi_$w(group), second, first % ${W}u);
    let trailing = window_$w(second, digits_of_two_over_pi_$w(group + 2u), first % ${W}u);
    let upper = mul_low_$w(x.significand, upper_$W(leading));
    let middle = mul_wide_$w(x.significand, lower_$W(leading));
    let lower = mul_high_$w(x.significand, upper_$W(trailing));
    return split_$w(normalized_$W(x.negative, 1, add_$W(middle, U$W(lower, upper))));
}

// The sine of so many quarter turns and `more`.
fn sine_$w(turns: Split$w, more: i32) -> Number$w {
    let square = product_$w(turns.fraction, turns.fraction);
    let odd = product_$w(turns.fraction, sine_ratio_$w(square));
    let quadrant = turns.whole + more;
    let size = pick_$w(odd, nan_if_$w(cosine_$w(square), odd.kind == NAN), (quadrant & 1) == 1);
    return with_sign_$w(size, size.negative != ((quadrant & 2) == 2));
}

fn sin_$w(x: Number$w) -> Number$w { return sine_$w(quarter_turns_$w(x), 0); }

fn cos_$w(x: Number$w) -> Number$w { return sine_$w(quarter_turns_$w(x), 1); }

fn tan_$w(x: Number$w) -> Number$w {
    let turns = quarter_turns_$w(x);
    return fine_quotient_$w(sine_$w(turns, 0), sine_$w(turns, 1));
}

fn arctan2_$w(y: Number$w, x: Number$w) -> Number$w { return argument_$w(Complex$w(x, y)); }

fn arctan_$w(x: Number$w) -> Number$w { return arctan2_$w(x, one_$w()); }

// √(1 - x²).
fn other_leg_$w(x: Number$w) -> Number$w {
    return root_$w(exact_product_$w(difference_$w(one_$w(), x), sum_$w(one_$w(), x)));
}

fn arcsin_$w(x: Number$w) -> Number$w { return arctan2_$w(x, other_leg_$w(x)); }

fn arccos_$w(x: Number$w) -> Number$w { return arctan2_$w(other_leg_$w(x), x); }
