// The ops that every dtype derives alike. A boolean is a u32 that is 0 or 1.

fn square_$t(x: $T) -> $T { return multiply_$t(x, x); }

fn isfinite_$t(x: $T) -> u32 { return 1u ^ (isnan_$t(x) | isinf_$t(x)); }

fn not_equal_$t(x: $T, y: $T) -> u32 { return 1u ^ equal_$t(x, y); }
