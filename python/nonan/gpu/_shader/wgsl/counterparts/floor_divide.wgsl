// Floor division of $t, with each of NumPy's roundings.

fn floor_divide_$t(x: U$w, y: U$w) -> U$w {
    let rest = fmod_$t(x, y);
    let by_zero = is_zero_$t(y);
    let ratio = divide_$t(select(subtract_$t(x, rest), x, by_zero), y);
    let near = select(ratio, subtract_$t(ratio, ONE_$t), steps_down_$t(rest, y));
    // `near` is a whole number but for rounding. Beyond a half, NumPy takes the next.
    let below = floor_$t(near);
    let is_short = less_$t($half, subtract_$t(near, below)) == 1u;
    let whole = select(below, add_$t(below, ONE_$t), is_short);
    return select(select(whole, (x ^ y) & SIGN_$t, is_zero_$t(near)), ratio, by_zero);
}
