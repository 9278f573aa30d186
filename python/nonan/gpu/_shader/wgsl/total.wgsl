// Sums of at most 2^$count_bits terms in $w-bit fixed point, whose point moves only for a term far
// larger than all before it, or for a far smaller one where those have cancelled.
//
// The point is set so that a term's leading bit is 14 below the top one. A unit is then at most
// 2^(15 - $w) of the largest term, or else too small for any term to lose a bit. A step loses under
// one unit: of the term or, when the point moves, of the total. Saving loses 2^(16 - $w) of the
// total. Together that is under the square of any format's epsilon, 2^-46 or 2^-104, a term.

// ±digits · 2^(exponent + 2 - $w), with the top bit clear. An infinity has the next bit alone set.
struct Term$w {
    finite: bool,
    // All ones if the term is negative, else zero.
    sign: u32,
    exponent: i32,
    digits: U$w,
}

// (digits + owed) · 2^(exponent + 2 - $w), in two's complement.
struct Total$w {
    // Bit 0 for +inf and bit 1 for -inf. A NaN sets both.
    infinities: u32,
    // At least $count_bits above that of every term since it was last zero.
    exponent: i32,
    digits: U$w,
    // A negative term is added as its complement, which is one short but needs no second carry.
    owed: u32,
}

fn empty_total_$w(least_exponent: i32) -> Total$w { return Total$w(0u, least_exponent + $count_bits, U$w(), 0u); }

fn settled_digits_$w(total: Total$w) -> U$w { return add_$w(total.digits, from_word_$w(total.owed)); }

fn with_term_$w(before: Total$w, term: Term$w) -> Total$w {
    var total = before;
    var gap = total.exponent - term.exponent;
    if (u32(gap - $count_bits) > ${w}u / 2u - ${count_bits}u) | !term.finite {
        let digits = settled_digits_$w(total);
        if (gap < $count_bits) | !term.finite | is_zero_$w(digits) {
            gap = 13;
            let is_nan = !is_zero_$w(term.digits ^ from_top_word_$w(0x40000000u));
            let infinities = select(select(1u - term.sign, 3u, is_nan), 0u, term.finite);
            let exponent = term.exponent + gap;
            let negative = top_word_$w(digits) >= 0x80000000u;
            let size = shr_$w(negated_if_$w(digits, negative), min(u32(exponent - total.exponent), ${w}u - 1u));
            total = Total$w(total.infinities | infinities, exponent, flipped_if_$w(size, negative), u32(negative));
        }
        gap = min(gap, $w - 1);
    }
    total.digits = add_$w(total.digits, shr_$w(term.digits, u32(gap)) ^ U$w(term.sign));
    total.owed -= term.sign;
    return total;
}

fn value_of_total_$w(total: Total$w) -> Number$w {
    let digits = settled_digits_$w(total);
    let negative = top_word_$w(digits) >= 0x80000000u;
    let finite = normalized_$w(negative, total.exponent + 1, negated_if_$w(digits, negative));
    let other = unit_$w(select(INFINITE, NAN, total.infinities == 3u), total.infinities == 2u);
    return pick_$w(other, finite, total.infinities == 0u);
}

// Between launches, the last 15 bits of the significand give way to the sign, kind and exponent.
fn saved_total_$w(total: Total$w) -> U$w {
    let value = value_of_total_$w(total);
    let rest = (u32(value.exponent + 2048) << 3u) | (value.kind << 1u) | u32(value.negative);
    let kept = (value.significand & ~from_word_$w(0x7fffu)) | from_word_$w(rest);
    return select(kept, U$w(), value.kind == ZERO);
}

fn saved_term_$w(saved: U$w) -> Term$w {
    let rest = low_word_$w(saved) & 0x7fffu;
    let kind = (rest >> 1u) & 3u;
    let digits = shr_$w(saved & ~from_word_$w(0x7fffu), 1u) | from_word_$w(u32(kind == NAN));
    return Term$w(is_finite(kind), 0u - (rest & 1u), i32(rest >> 3u) - 2048, digits);
}
