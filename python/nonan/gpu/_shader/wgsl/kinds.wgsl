// The kinds of number. They are chosen so that the kind of a product is the OR of its factors'.

const ORDINARY = 0u;
const ZERO = 1u;
const INFINITE = 2u;
const NAN = 3u;

// In complex_quick.wgsl: so low that a product with a zero is the smaller term of any sum.
const EXPONENT_OF_ZERO = -0x10000i;

fn is_finite(kind: u32) -> bool { return kind < INFINITE; }

fn reciprocal_kind(kind: u32) -> u32 { return ((kind << 1u) & 2u) | (kind >> 1u); }
