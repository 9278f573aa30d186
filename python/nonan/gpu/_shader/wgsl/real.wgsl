// The ops that every dtype but the complex ones derives alike.

fn real_$t(x: $T) -> $T { return x; }

fn imag_$t(x: $T) -> $T { return $T(); }

fn conjugate_$t(x: $T) -> $T { return x; }

fn less_equal_$t(x: $T, y: $T) -> u32 { return less_$t(x, y) | equal_$t(x, y); }

fn greater_$t(x: $T, y: $T) -> u32 { return less_$t(y, x); }

fn greater_equal_$t(x: $T, y: $T) -> u32 { return less_equal_$t(y, x); }

// y if it is NaN or `y_wins`, unless x is NaN.
fn winner_$t(x: $T, y: $T, y_wins: bool) -> $T {
    return select(x, y, ((u32(y_wins) | isnan_$t(y)) & ~isnan_$t(x)) == 1u);
}

fn minimum_$t(x: $T, y: $T) -> $T { return winner_$t(x, y, less_$w(rank_$t(y), rank_$t(x))); }

fn maximum_$t(x: $T, y: $T) -> $T { return winner_$t(x, y, less_$w(rank_$t(x), rank_$t(y))); }
