// The argument of a complex number with $w-bit parts, within 2^(6 - $w) of its value.

// atan(t) for |t| ≤ tan(π/8), as the small term of `plus_multiple`.
fn small_arctan_$w(t: Number$w) -> Number$w {
    let half = shr_$w(t.significand, 1u);
    let digits = sub_$w(half, mul_high_$w(half, atan_deficit_$w(fixed_square_$w(t))));
    return Number$w(t.kind, t.negative, t.exponent + 1, digits);
}

// atan2(z.im, z.re), as a multiple of π/4 plus the arc tangent of at most tan(π/8).
//
// In units of 2^-$w of the result, the division loses at most 36 and the series 14. Near a diagonal
// the division loses 22, the sum and difference before it 13, and adding the multiple 9.
fn argument_$w(z: Complex$w) -> Number$w {
    let direction = boxed_if_infinite_$w(z);
    let steep = smaller_$w(direction.re, direction.im);
    let small = magnitude_$w(pick_$w(direction.im, direction.re, steep));
    let large = magnitude_$w(pick_$w(direction.re, direction.im, steep));
    let run = shr_$w(large.significand, 1u);
    let rise = shr_$w(small.significand, min(u32(large.exponent - small.exponent) + 1u, 4u));
    let diagonal = (top_word_$w(rise) > mul_high_32(top_word_$w(run), $tan_eighth_pi)) & (small.kind != ZERO);
    var tangent = fine_quotient_$w(
        pick_$w(small, normalized_$w(true, 0, sub_$w(run, rise)), diagonal),
        pick_$w(large, nearly_normalized_$w(add_$w(run, rise)), diagonal),
    );
    tangent.kind = select(tangent.kind, ZERO, small.kind == ZERO);
    tangent.negative = diagonal != (steep != z.re.negative);
    var eighths = i32(diagonal);
    eighths = select(eighths, 2 - eighths, steep);
    eighths = select(eighths, 4 - eighths, z.re.negative);
    var angle = plus_multiple_$w(small_arctan_$w(tangent), eighths, $quarter_pi);
    angle.negative = z.im.negative;
    angle.kind = select(angle.kind, NAN, max(z.re.kind, z.im.kind) == NAN);
    return angle;
}
