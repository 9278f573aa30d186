// The kinds of number. They are chosen so that the kind of a product is the OR of its factors'.

const ORDINARY = 0u;
const ZERO = 1u;
const INFINITE = 2u;
const NAN = 3u;

fn is_finite(kind: u32) -> bool { return kind < INFINITE; }

fn reciprocal_kind(kind: u32) -> u32 { return ((kind << 1u) & 2u) | (kind >> 1u); }
