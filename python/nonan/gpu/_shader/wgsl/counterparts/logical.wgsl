// The logical ops on $t, and `positive`.

fn logical_and_$t(x: $T, y: $T) -> u32 { return u32(!is_zero_$t(x) & !is_zero_$t(y)); }

fn logical_or_$t(x: $T, y: $T) -> u32 { return u32(!is_zero_$t(x) | !is_zero_$t(y)); }

fn logical_xor_$t(x: $T, y: $T) -> u32 { return u32(is_zero_$t(x) != is_zero_$t(y)); }

fn logical_not_$t(x: $T) -> u32 { return u32(is_zero_$t(x)); }

fn positive_$t(x: $T) -> $T { return x; }
