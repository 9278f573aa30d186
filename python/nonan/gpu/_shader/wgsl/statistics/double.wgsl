// The steps and sums of the statistics that give only float64.

fn wide_product_float32(x: U32, w: U32) -> U64 {
    return select(pack_float64(exact_product_32(unpack_float32(x), unpack_float32(w))), U64(), is_zero_float32(w));
}

// What rounding to float64 loses.
fn residual_128(x: Number128) -> U64 {
    let rounded = widened_64(unpack_float64(pack_float64(narrowed_128(x))));
    return pack_float64(narrowed_128(sum_128(x, negated_128(rounded))));
}

fn product_error_float64(x: U64, w: U64) -> U64 {
    return select(residual_128(exact_product_64(unpack_float64(x), unpack_float64(w))), U64(), is_zero_float64(w));
}

fn weighted_square_float64(x: U64, centre: U64, w: U64) -> U64 {
    let gap = difference_64(unpack_float64(x), unpack_float64(centre));
    return select(pack_float64(product_64(product_64(gap, gap), unpack_float64(w))), U64(), is_zero_float64(w));
}

fn finish_residual_float64(total: Total128, count: U64) -> U64 {
    return residual_128(value_of_total_128(total));
}
