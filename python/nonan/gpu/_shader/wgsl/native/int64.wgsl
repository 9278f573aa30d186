// What SHADER_INT64 does better. WGSL has no bitcast between a u64 and two words, and joining them
// by shifts costs a Radeon more than a 64-bit sum, shift or comparison would save.

fn to_u64(x: U64) -> u64 { return u64(x.x) | (u64(x.y) << 32u); }

fn from_u64(x: u64) -> U64 { return U64(u32(x), u32(x >> 32u)); }

fn mul_wide_32(a: U32, b: U32) -> U64 { return from_u64(u64(a) * u64(b)); }
