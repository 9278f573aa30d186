// Written by scripts/gpu_constants.py; do not edit.

fn log2_of_e_32() -> Number32 {
    return Number32(ORDINARY, false, 0, 0xb8aa3b29u);
}

fn log2_of_e_64() -> Number64 {
    return Number64(ORDINARY, false, 0, U64(0x5c17f0bcu, 0xb8aa3b29u));
}

fn log2_of_e_128() -> Number128 {
    return Number128(ORDINARY, false, 0, U128(0x691d3e89u, 0xbe87fed0u, 0x5c17f0bbu, 0xb8aa3b29u));
}

fn log10_of_e_32() -> Number32 {
    return Number32(ORDINARY, false, -2, 0xde5bd8a9u);
}

fn pi_32() -> Number32 {
    return Number32(ORDINARY, false, 1, 0xc90fdaa2u);
}

fn two_over_pi_32() -> Number32 {
    return Number32(ORDINARY, false, -1, 0xa2f9836eu);
}

fn stirling_offset_32() -> Number32 {
    return Number32(ORDINARY, false, -2, 0xd67f1c86u);
}

fn digamma_root_offset_64() -> Number64 {
    return Number64(ORDINARY, false, -5, U64(0x41c091e5u, 0x9d279ca9u));
}

// Within 2^-32.5 from -0.5 to 0.5.
fn exp2m1_ratio_32(x: Number32) -> Number32 {
    let size = fixed_point_32(x);
    var total = 0x00008053u;
    total = horner_32(total, size, x.negative, 0x00051100u);
    total = horner_32(total, size, x.negative, 0x002bb0f4u);
    total = horner_32(total, size, x.negative, 0x013b2a1bu);
    total = horner_32(total, size, x.negative, 0x071ac236u);
    total = horner_32(total, size, x.negative, 0x1ebfbe04u);
    total = horner_32(total, size, x.negative, 0x58b90bfcu);
    return from_fixed_point_32(total, 0);
}

// Within 2^-37.1 from 0 to 0.25.
fn sine_ratio_32(x: Number32) -> Number32 {
    let size = fixed_point_32(x);
    var total = 0x00029790u;
    total = horner_32(total, size, x.negative, 0xffb34d59u);
    total = horner_32(total, size, x.negative, 0x0519aeebu);
    total = horner_32(total, size, x.negative, 0xd6a88635u);
    total = horner_32(total, size, x.negative, 0x6487ed51u);
    return from_fixed_point_32(total, 1);
}

// Within 2^-34.3 from 0 to 0.25.
fn cosine_32(x: Number32) -> Number32 {
    let size = fixed_point_32(x);
    var total = 0x000ece16u;
    total = horner_32(total, size, x.negative, 0xfeaa3a88u);
    total = horner_32(total, size, x.negative, 0x103c1dc1u);
    total = horner_32(total, size, x.negative, 0xb10b0ce3u);
    total = horner_32(total, size, x.negative, 0x40000000u);
    return from_fixed_point_32(total, 1);
}

// Within 2^-34.4 from 0 to 0.25.
fn atanh_tail_32(x: Number32) -> Number32 {
    let size = fixed_point_32(x);
    var total = 0x001aa475u;
    total = horner_32(total, size, x.negative, 0x007104fbu);
    total = horner_32(total, size, x.negative, 0x02493620u);
    total = horner_32(total, size, x.negative, 0x0ccccc40u);
    total = horner_32(total, size, x.negative, 0x55555556u);
    return from_fixed_point_32(total, -3);
}

// Within 2^-29.8 from -0.5 to 0.5.
fn gammaln_ratio_32(x: Number32) -> Number32 {
    let size = fixed_point_32(x);
    var total = 0xfff7ca53u;
    total = horner_32(total, size, x.negative, 0x0012afa8u);
    total = horner_32(total, size, x.negative, 0xffd91692u);
    total = horner_32(total, size, x.negative, 0x005e55afu);
    total = horner_32(total, size, x.negative, 0xff0dfa6bu);
    total = horner_32(total, size, x.negative, 0x02a26b30u);
    total = horner_32(total, size, x.negative, 0xf7610002u);
    total = horner_32(total, size, x.negative, 0x29469968u);
    total = horner_32(total, size, x.negative, 0x361dcc0eu);
    return from_fixed_point_32(total, 0);
}

// Within 2^-33.8 from 0 to 0.015625.
fn gammaln_tail_32(x: Number32) -> Number32 {
    let size = fixed_point_32(x);
    var total = 0x00cc7b28u;
    total = horner_32(total, size, x.negative, 0xfd27d7cfu);
    total = horner_32(total, size, x.negative, 0x55555554u);
    return from_fixed_point_32(total, -3);
}

// Within 2^-30.1 from -0.5 to 0.5.
fn digamma_ratio_32(x: Number32) -> Number32 {
    let size = fixed_point_32(x);
    var total = 0xff85855bu;
    total = horner_32(total, size, x.negative, 0x00b7e278u);
    total = horner_32(total, size, x.negative, 0xff47b704u);
    total = horner_32(total, size, x.negative, 0x011522f4u);
    total = horner_32(total, size, x.negative, 0xfe449512u);
    total = horner_32(total, size, x.negative, 0x029e0026u);
    total = horner_32(total, size, x.negative, 0xfc098dc6u);
    total = horner_32(total, size, x.negative, 0x06142a6au);
    total = horner_32(total, size, x.negative, 0xf680882au);
    total = horner_32(total, size, x.negative, 0x0f650d05u);
    total = horner_32(total, size, x.negative, 0xe4e349d0u);
    total = horner_32(total, size, x.negative, 0x3cde1976u);
    return from_fixed_point_32(total, 1);
}

// Within 2^-31.0 from 0 to 0.015625.
fn digamma_tail_32(x: Number32) -> Number32 {
    let size = fixed_point_32(x);
    var total = 0x03f76f7eu;
    total = horner_32(total, size, x.negative, 0xf7779c5fu);
    total = horner_32(total, size, x.negative, 0x5555554du);
    return from_fixed_point_32(total, -3);
}

fn log10_of_e_64() -> Number64 {
    return Number64(ORDINARY, false, -2, U64(0x37287195u, 0xde5bd8a9u));
}

fn pi_64() -> Number64 {
    return Number64(ORDINARY, false, 1, U64(0x2168c235u, 0xc90fdaa2u));
}

fn two_over_pi_64() -> Number64 {
    return Number64(ORDINARY, false, -1, U64(0x4e44152au, 0xa2f9836eu));
}

fn stirling_offset_64() -> Number64 {
    return Number64(ORDINARY, false, -2, U64(0x4beb4a69u, 0xd67f1c86u));
}

fn digamma_root_offset_128() -> Number128 {
    return Number128(ORDINARY, false, -5, U128(0x5b0f94ebu, 0x63779a1fu, 0x41c091e5u, 0x9d279ca9u));
}

// Within 2^-62.4 from -0.5 to 0.5.
fn exp2m1_ratio_64(x: Number64) -> Number64 {
    let size = fixed_point_64(x);
    var total = U64(0x0e25239cu, 0x00000000u);
    total = horner_64(total, size, x.negative, U64(0xf4f613b2u, 0x00000000u));
    total = horner_64(total, size, x.negative, U64(0x26787d97u, 0x0000000fu));
    total = horner_64(total, size, x.negative, U64(0x9275e67au, 0x000000dau));
    total = horner_64(total, size, x.negative, U64(0x011217dfu, 0x00000b16u));
    total = horner_64(total, size, x.negative, U64(0xff1b6a26u, 0x00007ff2u));
    total = horner_64(total, size, x.negative, U64(0x4be1adc2u, 0x00050c24u));
    total = horner_64(total, size, x.negative, U64(0xcf147f30u, 0x002bb0ffu));
    total = horner_64(total, size, x.negative, U64(0xfba4e78au, 0x013b2ab6u));
    total = horner_64(total, size, x.negative, U64(0xc1283195u, 0x071ac235u));
    total = horner_64(total, size, x.negative, U64(0x82c58ea8u, 0x1ebfbdffu));
    total = horner_64(total, size, x.negative, U64(0xe8e7bcd4u, 0x58b90bfbu));
    return from_fixed_point_64(total, 0);
}

// Within 2^-68.3 from 0 to 0.25.
fn sine_ratio_64(x: Number64) -> Number64 {
    let size = fixed_point_64(x);
    var total = U64(0x49d24727u, 0xffffffffu);
    total = horner_64(total, size, x.negative, U64(0x1dda1d0eu, 0x0000003du));
    total = horner_64(total, size, x.negative, U64(0xc5a58333u, 0xfffff0e7u));
    total = horner_64(total, size, x.negative, U64(0x690b9741u, 0x0002a0f0u));
    total = horner_64(total, size, x.negative, U64(0xc6754f80u, 0xffb34b4cu));
    total = horner_64(total, size, x.negative, U64(0xdd6ab648u, 0x0519af19u));
    total = horner_64(total, size, x.negative, U64(0xb4835a89u, 0xd6a88633u));
    total = horner_64(total, size, x.negative, U64(0x10b4611au, 0x6487ed51u));
    return from_fixed_point_64(total, 1);
}

// Within 2^-64.8 from 0 to 0.25.
fn cosine_64(x: Number64) -> Number64 {
    let size = fixed_point_64(x);
    var total = U64(0x366d8cd3u, 0xfffffff9u);
    total = horner_64(total, size, x.negative, U64(0xcc40b4d9u, 0x000001f9u));
    total = horner_64(total, size, x.negative, U64(0x84e1dc85u, 0xffff964bu));
    total = horner_64(total, size, x.negative, U64(0x341aaa52u, 0x000f0fa8u));
    total = horner_64(total, size, x.negative, U64(0x1c36f0e2u, 0xfeaa2c38u));
    total = horner_64(total, size, x.negative, U64(0x1b5aac30u, 0x103c1f08u));
    total = horner_64(total, size, x.negative, U64(0x06e886deu, 0xb10b0cd9u));
    total = horner_64(total, size, x.negative, U64(0x00000000u, 0x40000000u));
    return from_fixed_point_64(total, 1);
}

// Within 2^-65.0 from 0 to 0.25.
fn atanh_tail_64(x: Number64) -> Number64 {
    let size = fixed_point_64(x);
    var total = U64(0xcdc244a2u, 0x00000414u);
    total = horner_64(total, size, x.negative, U64(0xd656fd37u, 0x00000ce4u));
    total = horner_64(total, size, x.negative, U64(0x1154bf29u, 0x00003c69u));
    total = horner_64(total, size, x.negative, U64(0xf92cc386u, 0x00011108u));
    total = horner_64(total, size, x.negative, U64(0xab1cffb2u, 0x0004ec4fu));
    total = horner_64(total, size, x.negative, U64(0x64d8a414u, 0x001745d1u));
    total = horner_64(total, size, x.negative, U64(0x7260949du, 0x0071c71cu));
    total = horner_64(total, size, x.negative, U64(0x492190beu, 0x02492492u));
    total = horner_64(total, size, x.negative, U64(0xccccd2a4u, 0x0cccccccu));
    total = horner_64(total, size, x.negative, U64(0x55555553u, 0x55555555u));
    return from_fixed_point_64(total, -3);
}

// Within 2^-60.5 from -0.5 to 0.5.
fn gammaln_ratio_64(x: Number64) -> Number64 {
    let size = fixed_point_64(x);
    var total = U64(0x297080ebu, 0xfffffee4u);
    total = horner_64(total, size, x.negative, U64(0x9aa4009eu, 0x00000256u));
    total = horner_64(total, size, x.negative, U64(0x19906bd4u, 0xfffffc5fu));
    total = horner_64(total, size, x.negative, U64(0xc91c411cu, 0x000007b7u));
    total = horner_64(total, size, x.negative, U64(0xc681a02cu, 0xffffeedau));
    total = horner_64(total, size, x.negative, U64(0x16130939u, 0x000024c8u));
    total = horner_64(total, size, x.negative, U64(0x81cffd9du, 0xffffb0d2u));
    total = horner_64(total, size, x.negative, U64(0x6b723574u, 0x0000ac03u));
    total = horner_64(total, size, x.negative, U64(0x7a41d5fau, 0xfffe8721u));
    total = horner_64(total, size, x.negative, U64(0xba4f51a9u, 0x0003424fu));
    total = horner_64(total, size, x.negative, U64(0xd091e533u, 0xfff8b00au));
    total = horner_64(total, size, x.negative, U64(0xf341abb9u, 0x0010b36au));
    total = horner_64(total, size, x.negative, U64(0x7a6d7872u, 0xffd8ea74u));
    total = horner_64(total, size, x.negative, U64(0xab96e9cau, 0x005eb75bu));
    total = horner_64(total, size, x.negative, U64(0xef3896c2u, 0xff0dfd81u));
    total = horner_64(total, size, x.negative, U64(0x8faffa2cu, 0x02a26455u));
    total = horner_64(total, size, x.negative, U64(0xd544fc76u, 0xf760fff2u));
    total = horner_64(total, size, x.negative, U64(0x4c1f4d2du, 0x29469989u));
    total = horner_64(total, size, x.negative, U64(0x41279c2eu, 0x361dcc0eu));
    return from_fixed_point_64(total, 0);
}

// Within 2^-60.5 from 0 to 0.015625.
fn gammaln_tail_64(x: Number64) -> Number64 {
    let size = fixed_point_64(x);
    var total = U64(0x577131adu, 0x052ff7a7u);
    total = horner_64(total, size, x.negative, U64(0x1e01dc37u, 0xfe1072deu));
    total = horner_64(total, size, x.negative, U64(0xa9b41a27u, 0x00dc9618u));
    total = horner_64(total, size, x.negative, U64(0x5ab6263fu, 0xff63f659u));
    total = horner_64(total, size, x.negative, U64(0xbee5bc76u, 0x00d00d00u));
    total = horner_64(total, size, x.negative, U64(0x27d6c210u, 0xfd27d27du));
    total = horner_64(total, size, x.negative, U64(0x55555529u, 0x55555555u));
    return from_fixed_point_64(total, -3);
}

// Within 2^-60.6 from -0.5 to 0.5.
fn digamma_ratio_64(x: Number64) -> Number64 {
    let size = fixed_point_64(x);
    var total = U64(0x1582056au, 0xfffeaa1eu);
    total = horner_64(total, size, x.negative, U64(0x8b371bc1u, 0x00020107u));
    total = horner_64(total, size, x.negative, U64(0x47a8b1dbu, 0xfffeff54u));
    total = horner_64(total, size, x.negative, U64(0x1cb5eb1bu, 0x000180bau));
    total = horner_64(total, size, x.negative, U64(0x5eb25d89u, 0xfffc6e4bu));
    total = horner_64(total, size, x.negative, U64(0xd8141d78u, 0x00055abeu));
    total = horner_64(total, size, x.negative, U64(0x436f196cu, 0xfff876beu));
    total = horner_64(total, size, x.negative, U64(0x0f10885fu, 0x000b4df2u));
    total = horner_64(total, size, x.negative, U64(0x0cba940eu, 0xffeeec72u));
    total = horner_64(total, size, x.negative, U64(0xa022c19cu, 0x00199e14u));
    total = horner_64(total, size, x.negative, U64(0xe1efb294u, 0xffd995d2u));
    total = horner_64(total, size, x.negative, U64(0xadf8a963u, 0x0039a3e5u));
    total = horner_64(total, size, x.negative, U64(0x0eddcf80u, 0xffa97e00u));
    total = horner_64(total, size, x.negative, U64(0x48dd8ad4u, 0x0081e059u));
    total = horner_64(total, size, x.negative, U64(0x51909766u, 0xff3ce553u));
    total = horner_64(total, size, x.negative, U64(0x573237f3u, 0x01256471u));
    total = horner_64(total, size, x.negative, U64(0xb14fccdau, 0xfe46074eu));
    total = horner_64(total, size, x.negative, U64(0x2ffdf4e8u, 0x029bd354u));
    total = horner_64(total, size, x.negative, U64(0xacc77bccu, 0xfc0977bfu));
    total = horner_64(total, size, x.negative, U64(0x40dfcebfu, 0x06144b96u));
    total = horner_64(total, size, x.negative, U64(0x3ac0f619u, 0xf68088a3u));
    total = horner_64(total, size, x.negative, U64(0xc737bd6eu, 0x0f650c4du));
    total = horner_64(total, size, x.negative, U64(0xfa116988u, 0xe4e349cfu));
    total = horner_64(total, size, x.negative, U64(0x0e6c2cc6u, 0x3cde1977u));
    return from_fixed_point_64(total, 1);
}

// Within 2^-62.1 from 0 to 0.015625.
fn digamma_tail_64(x: Number64) -> Number64 {
    let size = fixed_point_64(x);
    var total = U64(0x087cdef8u, 0xb35990a7u);
    total = horner_64(total, size, x.negative, U64(0xd75721fau, 0x147c603du));
    total = horner_64(total, size, x.negative, U64(0xae9a8fafu, 0xfa9c65fcu));
    total = horner_64(total, size, x.negative, U64(0x26c50fc7u, 0x01f07720u));
    total = horner_64(total, size, x.negative, U64(0xf09d7c97u, 0xfeeeeef3u));
    total = horner_64(total, size, x.negative, U64(0x01956183u, 0x01041041u));
    total = horner_64(total, size, x.negative, U64(0xddde5639u, 0xfdddddddu));
    total = horner_64(total, size, x.negative, U64(0x55555552u, 0x15555555u));
    return from_fixed_point_64(total, -1);
}

// Within 2^-79.4 from 0 to 0.03.
fn log2_ratio_128(x: Number128) -> Number128 {
    let size = fixed_point_128(x);
    var total = U128(0x59020b7du, 0xe1f4d775u, 0x8b1d49bfu, 0x051ecc5du);
    total = horner_128(total, size, x.negative, U128(0xc3b0a3afu, 0x55d40616u, 0x74dc76c3u, 0x04ce7ae5u));
    total = horner_128(total, size, x.negative, U128(0x7bd935e3u, 0xe21de511u, 0x0d8a8872u, 0x056ef918u));
    total = horner_128(total, size, x.negative, U128(0x6dd30b18u, 0xfcc9a856u, 0xa78b931fu, 0x0627cb31u));
    total = horner_128(total, size, x.negative, U128(0x2f56bf50u, 0xb23ead1du, 0xfebf759fu, 0x071a3d68u));
    total = horner_128(total, size, x.negative, U128(0xc2e47671u, 0x4a19b017u, 0xa2d160ffu, 0x0864d424u));
    total = horner_128(total, size, x.negative, U128(0xb8e36a1au, 0xbe48eb00u, 0xbe41fc32u, 0x0a42589eu));
    total = horner_128(total, size, x.negative, U128(0x8a8a204eu, 0xb5bfb515u, 0x3d6f2e71u, 0x0d30bb15u));
    total = horner_128(total, size, x.negative, U128(0x765286b5u, 0xd2750c8fu, 0xef9bfe97u, 0x12776c50u));
    total = horner_128(total, size, x.negative, U128(0x3d37fedau, 0x99ddeb1du, 0x3a03fd74u, 0x1ec709dcu));
    total = horner_128(total, size, x.negative, U128(0x82707d16u, 0xdf442f41u, 0xae0bf85du, 0x5c551d94u));
    return from_fixed_point_128(total, 2);
}

// The binary digits of 2/π in groups of 64. The point follows group 0.
fn digits_of_two_over_pi_32(group: u32) -> U64 {
    var digits = U64();
    digits = select(digits, U64(0x4e441529u, 0xa2f9836eu), group == 1u);
    digits = select(digits, U64(0xf534ddc0u, 0xfc2757d1u), group == 2u);
    digits = select(digits, U64(0x3c439041u, 0xdb629599u), group == 3u);
    digits = select(digits, U64(0xdebbc561u, 0xfe5163abu), group == 4u);
    return digits;
}

// The binary digits of 2/π in groups of 128. The point follows group 0.
fn digits_of_two_over_pi_64(group: u32) -> U128 {
    var digits = U128();
    digits = select(digits, U128(0xf534ddc0u, 0xfc2757d1u, 0x4e441529u, 0xa2f9836eu), group == 1u);
    digits = select(digits, U128(0xdebbc561u, 0xfe5163abu, 0x3c439041u, 0xdb629599u), group == 2u);
    digits = select(digits, U128(0x09d1921cu, 0x06492eeau, 0x424dd2e0u, 0xb7246e3au), group == 3u);
    digits = select(digits, U128(0x2ebb4484u, 0xe88235f5u, 0xb129a73eu, 0xfe1deb1cu), group == 4u);
    digits = select(digits, U128(0x835339f4u, 0x3991d639u, 0xb45f7e41u, 0xe99c7026u), group == 5u);
    digits = select(digits, U128(0xde05980fu, 0x1ff897ffu, 0xbdf9283bu, 0x9c845f8bu), group == 6u);
    digits = select(digits, U128(0x27cb09b7u, 0x6d367ecfu, 0x5a0a6d1fu, 0xef2f118bu), group == 7u);
    digits = select(digits, U128(0xebe5f17bu, 0x7527bac7u, 0x9e5fea2du, 0x4f463f66u), group == 8u);
    digits = select(digits, U128(0x1f8d5d08u, 0x6bfb5fb1u, 0x8a5292eau, 0x3d0739f7u), group == 9u);
    digits = select(digits, U128(0x9af4361du, 0xf0cfbc20u, 0xfc7b6babu, 0x56033046u), group == 10u);
    return digits;
}
