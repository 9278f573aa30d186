// The ops that every dtype derives alike. A boolean is a u32 that is 0 or 1.

fn mul_no_nan_$t(x: $T, y: $T) -> $T { return select(multiply_$t(x, y), $T(), is_zero_$t(y)); }

fn isfinite_$t(x: $T) -> u32 { return 1u ^ (isnan_$t(x) | isinf_$t(x)); }

fn not_equal_$t(x: $T, y: $T) -> u32 { return 1u ^ equal_$t(x, y); }
