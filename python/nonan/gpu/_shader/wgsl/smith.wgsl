// Smith's division of $t as MLIR lowers it, every operation rounded to $part.

fn complex_div_smith_$t(x: U$W, y: U$W) -> U$W {
    let a = real_$t(x);
    let b = imag_$t(x);
    // The bits order as the sizes do. A NaN makes `r` NaN either way.
    let steep = less_$w(absolute_$part(real_$t(y)), absolute_$part(imag_$t(y)));
    let large = select(real_$t(y), imag_$t(y), steep);
    let small = select(imag_$t(y), real_$t(y), steep);
    let r = divide_$part(small, large);
    let t = add_$part(large, multiply_$part(r, small));
    let ar = multiply_$part(a, r);
    let br = multiply_$part(b, r);
    let re = divide_$part(add_$part(select(a, b, steep), select(br, ar, steep)), t);
    let im = divide_$part(subtract_$part(select(b, br, steep), select(ar, a, steep)), t);
    if (isnan_$part(re) & isnan_$part(im)) == 1u {
        return smith_recovery_$t(unpack_$t(x), unpack_$t(y));
    }
    return U$W(re, im);
}

// The result where both parts came out NaN.
fn smith_recovery_$t(x: Complex$w, y: Complex$w) -> U$W {
    var z = x;
    var factor = unit_$w(INFINITE, y.re.negative);
    if (y.re.kind != ZERO) | (y.im.kind != ZERO) {
        let overflows = is_infinite_$w(x) & is_finite_$w(y);
        let vanishes = is_finite_$w(x) & is_infinite_$w(y);
        factor = unit_$w(select(select(NAN, ZERO, vanishes), INFINITE, overflows), false);
        var left = boxed_if_infinite_$w(x);
        let right = boxed_if_infinite_$w(y);
        for (var i = 0u; i < 2u; i++) {
            // The products are exact, but the sum may overflow, and then 0 times it is NaN.
            let total = sum_$w(product_$w(left.re, right.re), product_$w(left.im, right.im));
            z = Complex$w(z.im, unpack_$part(pack_$part(total)));
            left = Complex$w(left.im, negated_$w(left.re));
        }
    }
    let re = unit_$w(z.re.kind | factor.kind, z.re.negative != factor.negative);
    let im = unit_$w(z.im.kind | factor.kind, z.im.negative != factor.negative);
    return pack_$t(Complex$w(re, im));
}
