// Sums of $t, in the totals of total.wgsl.

fn identity_sum_$t() -> Total$W { return empty_total_$W(1 - $bias); }

fn term_sum_$t(x: U$w) -> Term$W {
    let field = (top_word_$w(x) >> ${field_shift}u) & ${top_field}u;
    // Two bits of the field are left on top. This turns them into the leading bit, if there is one.
    let lead = from_top_word_$w((1u - max(field, 1u)) << 30u);
    let digits = U$W(U$w(), shl_$w(x, ${w}u - 1u - ${precision}u) + lead);
    let sign = bitcast<i32>(top_word_$w(x) << leading_zeros_$w(SIGN_$t)) >> 31u;
    return Term$W(field != ${top_field}u, bitcast<u32>(sign), i32(max(field, 1u)) - $bias, digits);
}

fn merge_sum_$t(total: Total$W, term: Term$W) -> Total$W { return with_term_$W(total, term); }

fn save_sum_$t(total: Total$W) -> U$W { return saved_total_$W(total); }

fn restore_sum_$t(saved: U$W) -> Term$W { return saved_term_$W(saved); }

fn finish_sum_$t(total: Total$W, count: U64) -> U$w {
    return pack_$t(narrowed_$W(value_of_total_$W(total)));
}

fn finish_mean_$t(total: Total$W, count: U64) -> U$w {
    let divisor = whole_number_$W(false, $count_in_total_width);
    return pack_$t(narrowed_$W(quotient_$W(value_of_total_$W(total), divisor)));
}
