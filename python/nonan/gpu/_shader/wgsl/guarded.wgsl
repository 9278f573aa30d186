// A function of two $t with its guard, as the table of ops gives that.

// A branch, so that a masked NaN does not take the threads beside it through the slow path.
fn ${function}_$t(x: $T, y: $T) -> $T {
    if is_zero_$t($guarded) {
        return $T();
    }
    return ${unguarded}_$t(x, y);
}
