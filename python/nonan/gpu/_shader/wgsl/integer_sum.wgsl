// Sums of $t, which wrap.

fn identity_sum_$t() -> U64 { return U64(); }

fn term_sum_$t(x: U$w) -> U64 { return to_64_bits_$t(x); }

fn merge_sum_$t(total: U64, term: U64) -> U64 { return add_64(total, term); }

fn save_sum_$t(total: U64) -> U64 { return total; }

fn restore_sum_$t(saved: U64) -> U64 { return saved; }

fn finish_sum_$t(total: U64, count: U64) -> U$w { return from_64_bits_$t(total); }
