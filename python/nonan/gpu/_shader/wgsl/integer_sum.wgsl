// Sums of $t, which wrap.

fn no_total_$t() -> U64 { return U64(); }

fn term_$t(x: U$w) -> U64 { return to_64_bits_$t(x); }

fn accumulate_$t(total: U64, term: U64) -> U64 { return add_64(total, term); }

fn save_total_$t(total: U64) -> U64 { return total; }

fn restore_total_$t(saved: U64) -> U64 { return saved; }

fn sum_$t(total: U64) -> U$w { return from_64_bits_$t(total); }
