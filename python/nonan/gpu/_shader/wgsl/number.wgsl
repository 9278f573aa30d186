// Floating-point numbers with a $w-bit significand and an unbounded exponent.
//
// An inexact result is truncated and has its last bit set (the sticky bit), so that rounding it to
// a format at least two bits shorter is the same as rounding the exact value.

// An ordinary number is ±significand · 2^(exponent + 1 - $w). The top bit of the significand is
// set whatever the kind, so arithmetic can go ahead without looking.
struct Number$w {
    kind: u32,
    negative: bool,
    exponent: i32,
    significand: U$w,
}

struct Complex$w {
    re: Number$w,
    im: Number$w,
}

// The bits of a real or complex result, which count only if `sure`.
struct Attempt$w {
    bits: U$w,
    sure: bool,
}

fn top_bit_$w() -> U$w { return from_top_word_$w(0x80000000u); }

// ±1 if `kind` is ORDINARY, else the zero, infinity or NaN of that sign.
fn unit_$w(kind: u32, negative: bool) -> Number$w {
    return Number$w(kind, negative, 0, top_bit_$w());
}

fn negated_$w(x: Number$w) -> Number$w {
    return Number$w(x.kind, !x.negative, x.exponent, x.significand);
}

fn magnitude_$w(x: Number$w) -> Number$w {
    return Number$w(x.kind, false, x.exponent, x.significand);
}

// x · 2^power.
fn scaled_$w(x: Number$w, power: i32) -> Number$w {
    return Number$w(x.kind, x.negative, x.exponent + power, x.significand);
}

// `select`, which does not take structs.
fn pick_$w(otherwise: Number$w, chosen: Number$w, condition: bool) -> Number$w {
    return Number$w(
        select(otherwise.kind, chosen.kind, condition),
        select(otherwise.negative, chosen.negative, condition),
        select(otherwise.exponent, chosen.exponent, condition),
        select(otherwise.significand, chosen.significand, condition),
    );
}

fn add_or_sub_$w(a: U$w, b: U$w, subtract: bool) -> U$w {
    return select(add_$w(a, b), sub_$w(a, b), subtract);
}

fn flipped_if_$w(x: U$w, condition: bool) -> U$w { return x ^ U$w(select(0u, 0xffffffffu, condition)); }

fn negated_if_$w(x: U$w, condition: bool) -> U$w { return select(x, sub_$w(U$w(), x), condition); }

// A right shift by any count that sets the last bit if it loses any.
fn shr_sticky_$w(x: U$w, count: u32) -> U$w {
    let clamped = min(count, ${w}u - 1u);
    let lost = x & ~shl_$w(~U$w(), clamped);
    return shr_$w(x, clamped) | from_word_$w(u32(!is_zero_$w(lost)));
}

// ±digits · 2^(exponent + 1 - $w), for any digits.
fn normalized_$w(negative: bool, exponent: i32, digits: U$w) -> Number$w {
    let shift = leading_zeros_$w(digits | from_word_$w(1u));
    let kind = select(ORDINARY, ZERO, is_zero_$w(digits));
    return Number$w(kind, negative, exponent - i32(shift), shl_$w(digits, shift) | top_bit_$w());
}

fn whole_number_$w(negative: bool, digits: U$w) -> Number$w {
    return normalized_$w(negative, $w - 1, digits);
}

// Whether |a| < |b|, for finite numbers.
fn smaller_$w(a: Number$w, b: Number$w) -> bool {
    let tied = a.exponent == b.exponent;
    let by_value = select(a.exponent < b.exponent, less_$w(a.significand, b.significand), tied);
    return select(by_value, b.kind != ZERO, (a.kind | b.kind) == ZERO);
}

// Exact, or correct to the sticky bit, if both significands end in three zeros. Otherwise it is
// good to 2^(3 - $w) of the larger term.
fn sum_$w(a: Number$w, b: Number$w) -> Number$w {
    let swap = smaller_$w(a, b);
    let large = pick_$w(a, b, swap);
    let small = pick_$w(b, a, swap);
    let opposed = a.negative != b.negative;
    if !is_finite(a.kind | b.kind) {
        let cancelled = opposed & (a.kind == b.kind);
        let negative = select(a.negative, b.negative, is_finite(a.kind));
        return unit_$w(select(max(a.kind, b.kind), NAN, cancelled), negative);
    }
    if small.kind == ZERO {
        return pick_$w(large, unit_$w(ZERO, a.negative & b.negative), large.kind == ZERO);
    }
    let x = shr_$w(large.significand, 1u);
    let y = shr_sticky_$w(small.significand, u32(large.exponent - small.exponent) + 1u);
    let cancelled = opposed & !less_$w(y, x);
    let digits = select(add_or_sub_$w(x, y, opposed), U$w(), cancelled);
    return normalized_$w(large.negative & !cancelled, large.exponent + 1, digits);
}

struct Division$w {
    digits: U$w,
    // Below twice the divisor, so `digits` may be one short.
    remainder: U$w,
}

// Long division to `steps · digit_bits` places, with at most 18 bits in a digit. The divisor is from
// 2^($w - 2) to 2^($w - 1), and the dividend below twice that divisor.
//
// Each digit is estimated low by 1 to 15 parts in 2^23. A remainder below twice the divisor then
// stays so: it is at most 2 · 2^18 · 15 / 2^23 + 1 divisors. That fits in $w bits, so it can be
// computed with wrapping arithmetic.
fn divided_$w(dividend: U$w, divisor: U$w, steps: u32, digit_bits: u32) -> Division$w {
    var remainder = dividend;
    var digits = U$w();
    let scale = estimate_digit_scale(top_word_$w(divisor), digit_bits);
    for (var i = 0u; i < steps; i++) {
        let digit = from_word_$w(estimate_scaled(top_word_$w(remainder), scale));
        remainder = sub_$w(shl_$w(remainder, digit_bits), mul_low_$w(divisor, digit));
        digits = add_$w(shl_$w(digits, digit_bits), digit);
    }
    return Division$w(digits, remainder);
}

// a / b to `steps · digit_bits` binary places and a sticky bit, ignoring the last bit of each
// operand. There must be fewer than $w - 1 places.
fn long_quotient_$w(a: Number$w, b: Number$w, steps: u32, digit_bits: u32) -> Number$w {
    let divisor = shr_$w(b.significand, 1u);
    let division = divided_$w(shr_$w(a.significand, 1u), divisor, steps, digit_bits);
    let remainder = division.remainder;
    let inexact = !(is_zero_$w(remainder) | is_zero_$w(remainder ^ divisor));
    var digits = add_$w(division.digits, from_word_$w(u32(!less_$w(remainder, divisor))));
    digits = shl_$w(digits, ${w}u - 1u - steps * digit_bits);
    let below_one = top_word_$w(digits) < 0x80000000u;
    return Number$w(
        a.kind | reciprocal_kind(b.kind),
        a.negative != b.negative,
        a.exponent - b.exponent - i32(below_one),
        select(digits, shl_$w(digits, 1u), below_one) | from_word_$w(u32(inexact)),
    );
}

// a / b to $quotient_places places: enough to round to any format that is computed in $w bits.
fn quotient_$w(a: Number$w, b: Number$w) -> Number$w {
    return long_quotient_$w(a, b, ${quotient_steps}u, ${quotient_places}u / ${quotient_steps}u);
}
