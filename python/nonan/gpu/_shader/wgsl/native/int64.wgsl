// The 64-bit integers of SHADER_INT64, in place of multiword.wgsl's pairs of words.

fn to_u64(x: U64) -> u64 { return u64(x.x) | (u64(x.y) << 32u); }

fn from_u64(x: u64) -> U64 { return U64(u32(x), u32(x >> 32u)); }

fn less_64(a: U64, b: U64) -> bool { return to_u64(a) < to_u64(b); }

fn add_64(a: U64, b: U64) -> U64 { return from_u64(to_u64(a) + to_u64(b)); }

fn sub_64(a: U64, b: U64) -> U64 { return from_u64(to_u64(a) - to_u64(b)); }

fn shl_64(x: U64, count: u32) -> U64 { return from_u64(to_u64(x) << count); }

fn shr_64(x: U64, count: u32) -> U64 { return from_u64(to_u64(x) >> count); }

fn mul_wide_32(a: U32, b: U32) -> U64 { return from_u64(u64(a) * u64(b)); }
