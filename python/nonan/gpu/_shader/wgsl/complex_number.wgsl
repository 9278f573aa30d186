// Complex multiplication and division, by the rules in docs/functions.md, for x = a + bi and
// y = c + di with parts of $precision bits. Each part of a result is correct to its sticky bit.

fn is_infinite_$w(z: Complex$w) -> bool {
    return (z.re.kind == INFINITE) | (z.im.kind == INFINITE);
}

fn is_finite_$w(z: Complex$w) -> bool { return is_finite(z.re.kind | z.im.kind); }

fn boxed_part_$w(part: Number$w, in_infinite: bool) -> Number$w {
    let boxed = unit_$w(select(ZERO, ORDINARY, part.kind == INFINITE), part.negative);
    return pick_$w(part, boxed, in_infinite);
}

// Turns the infinite parts of an infinite number into ±1 and its other part into ±0.
fn boxed_if_infinite_$w(z: Complex$w) -> Complex$w {
    let infinite = is_infinite_$w(z);
    return Complex$w(boxed_part_$w(z.re, infinite), boxed_part_$w(z.im, infinite));
}

// Boxes an infinite number, and turns any NaN part into +0.
fn made_finite_$w(z: Complex$w) -> Complex$w {
    let zero = unit_$w(ZERO, false);
    let re = pick_$w(z.re, zero, z.re.kind == NAN);
    return boxed_if_infinite_$w(Complex$w(re, pick_$w(z.im, zero, z.im.kind == NAN)));
}

fn complex_product_$w(x: Complex$w, y: Complex$w) -> Complex$w {
    let finite = is_finite_$w(x) & is_finite_$w(y);
    let y_is_real = y.im.kind == ZERO;
    let by_parts = y_is_real | (!finite & (x.im.kind == ZERO));
    var left = x;
    var right = y;
    var factor = ORDINARY;
    if !finite & !by_parts {
        left = made_finite_$w(x);
        right = made_finite_$w(y);
        factor = select(NAN, INFINITE, is_infinite_$w(x) | is_infinite_$w(y));
    }
    let ac = exact_product_$w(left.re, right.re);
    let ad = exact_product_$w(left.re, right.im);
    let bc = exact_product_$w(left.im, right.re);
    let bd = exact_product_$w(left.im, right.im);
    if by_parts {
        let stays = y_is_real & (x.im.kind == ZERO) & !is_finite(y.re.kind);
        let im = narrowed_$W(pick_$W(ad, bc, y_is_real));
        return Complex$w(narrowed_$W(ac), pick_$w(im, x.im, stays));
    }
    var z = Complex$w(narrowed_$W(sum_$W(ac, negated_$W(bd))), narrowed_$W(sum_$W(ad, bc)));
    z.re.kind |= factor;
    z.im.kind |= factor;
    return z;
}

// The factors of the three terms in ac - t·c², where c² is in two halves.
struct Products$w {
    a: Number$w,
    c: Number$w,
    upper: Number$w,
    lower: Number$w,
}

fn residual_products_$w(a: Number$w, c: Number$w) -> Products$w {
    let square = exact_product_$w(c, c);
    let upper = Number$w(square.kind, true, square.exponent, upper_$W(square.significand));
    var lower = normalized_$w(true, square.exponent - $w, lower_$W(square.significand));
    lower.kind |= square.kind;
    return Products$w(a, c, upper, lower);
}

// The sums of the exponents of each term's factors, above three bits that number the term.
fn residual_keys_$w(it: Products$w, t: Number$w, first: i32) -> vec3<i32> {
    let left = vec3(it.a.exponent, t.exponent, t.exponent);
    let right = vec3(it.c.exponent, it.upper.exponent, it.lower.exponent);
    return (left + right) * 8 + vec3(first, first + 1, first + 2);
}

fn residual_factor_$w(it: Products$w, key: i32) -> Number$w {
    return pick_$w(pick_$w(it.upper, it.lower, (key & 2) != 0), it.c, (key & 3) == 0);
}

// ac + bd - t(c² + d²), good for its sign only, where t has at most $precision + 1 bits.
//
// That is six exact terms. One whose factors' exponents add up to e is below 2^(e + 2), and a
// multiple of 2^(e + 1 - $w - $precision). So in falling order of e, a sum is either exact, or above
// 2^(e + 8), which the remaining terms cannot turn. They are ordered by keys, not in an array:
// Direct3D's older compiler fails on an array that a loop writes by a computed index.
fn quotient_residual_$w(x: Complex$w, y: Complex$w, t: Number$w) -> Number$W {
    const TAKEN = vec3<i32>(-0x40000000);
    let re = residual_products_$w(x.re, y.re);
    let im = residual_products_$w(x.im, y.im);
    var re_keys = residual_keys_$w(re, t, 0);
    var im_keys = residual_keys_$w(im, t, 4);
    var total = unit_$W(ZERO, false);
    for (var left = 6u; left > 0u; left--) {
        let keys = max(re_keys, im_keys);
        let key = max(keys.x, max(keys.y, keys.z));
        re_keys = select(re_keys, TAKEN, re_keys == vec3(key));
        im_keys = select(im_keys, TAKEN, im_keys == vec3(key));
        let of_im = (key & 4) != 0;
        let first = pick_$w(t, pick_$w(re.a, im.a, of_im), (key & 3) == 0);
        let second = pick_$w(residual_factor_$w(re, key), residual_factor_$w(im, key), of_im);
        total = sum_$W(total, exact_product_$w(first, second));
    }
    return total;
}

// (ac + bd) / (c² + d²), from an approximation of it good to $wide_quotient_places places.
//
// The approximation rounds correctly unless it is within its error of a tie. Every tie has at most
// $precision + 1 bits, and a normal one has exactly that many.
fn settled_quotient_$w(x: Complex$w, y: Complex$w, approximation: Number$W) -> Number$w {
    const SPARE = ${W}u - 2u - ${precision}u;
    // Halved, to leave room for a carry. The error is then below `slack`.
    let slack = shl_$W(from_word_$W(1u), ${W}u - ${wide_quotient_places}u);
    let raised = add_$W(shr_$W(approximation.significand, 1u), slack);
    let nearest = raised & shl_$W(~U$W(), SPARE);
    let close = less_$W(raised ^ nearest, shl_$W(slack, 1u));
    let odd = (low_word_$W(shr_$W(nearest, SPARE)) & 1u) == 1u;
    let subnormal = approximation.exponent < 1 - $bias;
    if !(close & (odd | subnormal) & (approximation.kind == ORDINARY)) {
        return narrowed_$W(approximation);
    }
    var tie = normalized_$w(approximation.negative, approximation.exponent + 1, upper_$W(nearest));
    let residual = quotient_residual_$w(x, y, tie);
    if residual.kind != ZERO {
        let step = select(~U$w(), from_word_$w(1u), residual.negative == tie.negative);
        tie = normalized_$w(tie.negative, tie.exponent, add_$w(tie.significand, step));
    }
    return tie;
}

fn complex_quotient_$w(x: Complex$w, y: Complex$w) -> Complex$w {
    var factor = NAN;
    if is_finite_$w(y) {
        factor = select(select(NAN, INFINITE, is_infinite_$w(x)), ORDINARY, is_finite_$w(x));
    } else if is_finite_$w(x) & is_infinite_$w(y) {
        factor = ZERO;
    }
    var left = made_finite_$w(x);
    let right = made_finite_$w(y);
    let norm = dot_$w(right.re, right.re, right.im, right.im);
    let y_is_real = y.im.kind == ZERO;
    var z = x;
    // The imaginary part is the real part of -ix / y.
    for (var i = 0u; i < 2u; i++) {
        let numerator = dot_$w(left.re, right.re, left.im, right.im);
        var approximation = quotient_$W(
            pick_$W(numerator, widened_$w(z.re), y_is_real),
            pick_$W(norm, widened_$w(y.re), y_is_real),
        );
        // With a real divisor the operands were exact, so the sticky bit can be trusted.
        var part = narrowed_$W(approximation);
        if !y_is_real {
            approximation.kind |= factor;
            part = settled_quotient_$w(left, right, approximation);
        }
        z = Complex$w(z.im, part);
        left = Complex$w(left.im, negated_$w(left.re));
    }
    return z;
}
