// The ops on $t: two $part in a U$W, the real part first.

// Spelled out in words: naga writes invalid SPIR-V for a constant built from shorter vectors.
const ONE_$t = $one;

fn real_$t(z: U$W) -> U$w { return lower_$W(z); }

fn imag_$t(z: U$W) -> U$w { return upper_$W(z); }

fn complex_from_parts_$part(re: U$w, im: U$w) -> U$W { return U$W(re, im); }

fn unpack_$t(z: U$W) -> Complex$w {
    return Complex$w(unpack_$part(real_$t(z)), unpack_$part(imag_$t(z)));
}

fn pack_$t(z: Complex$w) -> U$W { return U$W(pack_$part(z.re), pack_$part(z.im)); }

fn is_zero_$t(z: U$W) -> bool { return is_zero_$part(real_$t(z) | imag_$t(z)); }

fn isnan_$t(z: U$W) -> u32 { return isnan_$part(real_$t(z)) | isnan_$part(imag_$t(z)); }

fn isinf_$t(z: U$W) -> u32 { return isinf_$part(real_$t(z)) | isinf_$part(imag_$t(z)); }

fn equal_$t(x: U$W, y: U$W) -> u32 {
    return equal_$part(real_$t(x), real_$t(y)) & equal_$part(imag_$t(x), imag_$t(y));
}

fn negative_$t(z: U$W) -> U$W { return z ^ complex_from_parts_$part(SIGN_$part, SIGN_$part); }

fn conjugate_$t(z: U$W) -> U$W { return z ^ complex_from_parts_$part(U$w(), SIGN_$part); }

fn add_$t(x: U$W, y: U$W) -> U$W {
    return U$W(add_$part(real_$t(x), real_$t(y)), add_$part(imag_$t(x), imag_$t(y)));
}

fn complex_div_$t(x: U$W, y: U$W) -> U$W { return divide_$t(x, y); }

fn absolute_$t(bits: U$W) -> U$w {
    let z = unpack_$t(bits);
    let modulus = pack_$part(root_$w(dot_$w(z.re, z.re, z.im, z.im)));
    return select(modulus, INFINITY_$part, is_infinite_$w(z));
}

fn complex_abs_$t(z: U$W) -> U$w { return absolute_$t(z); }
