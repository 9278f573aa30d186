// Sums of $t, in totals of $W bits that cannot overflow.

fn identity_sum_$t() -> Number$W { return unit_$W(ZERO, false); }

fn term_sum_$t(x: U$w) -> Number$W { return widened_$w(unpack_$t(x)); }

fn merge_sum_$t(total: Number$W, term: Number$W) -> Number$W { return sum_$W(total, term); }

// Between launches, the last 15 bits of the significand give way to the sign, kind and exponent.
fn save_sum_$t(total: Number$W) -> U$W {
    let rest = (u32(total.exponent + 2048) << 3u) | (total.kind << 1u) | u32(total.negative);
    return (total.significand & ~from_word_$W(0x7fffu)) | from_word_$W(rest & 0x7fffu);
}

fn restore_sum_$t(saved: U$W) -> Number$W {
    let rest = low_word_$W(saved) & 0x7fffu;
    let significand = saved & ~from_word_$W(0x7fffu);
    return Number$W((rest >> 1u) & 3u, (rest & 1u) == 1u, i32(rest >> 3u) - 2048, significand);
}

fn finish_sum_$t(total: Number$W, count: U64) -> U$w { return pack_$t(narrowed_$W(total)); }

fn finish_mean_$t(total: Number$W, count: U64) -> U$w {
    let divisor = whole_number_$W(false, $count_in_total_width);
    return finish_sum_$t(quotient_$W(total, divisor), count);
}
