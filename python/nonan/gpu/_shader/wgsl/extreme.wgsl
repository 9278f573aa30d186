// The fold `$fold` of $t. A total is a value of that dtype.

// The value of the $opposite rank.
fn identity_${fold}_$t() -> $T { return $identity; }

fn term_${fold}_$t(x: $T) -> $T { return x; }

fn merge_${fold}_$t(total: $T, term: $T) -> $T { return ${fold}imum_$t(total, term); }

fn save_${fold}_$t(total: $T) -> $T { return total; }

fn restore_${fold}_$t(saved: $T) -> $T { return saved; }

fn finish_${fold}_$t(total: $T, count: U64) -> $T { return total; }
