// The reductions that only booleans have.

fn finish_any_bool(total: u32, count: U64) -> u32 { return total; }

fn finish_all_bool(total: u32, count: U64) -> u32 { return total; }
