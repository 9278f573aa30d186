//! Written by `scripts/polynomials.py`; do not edit.

/// Polynomials are listed from the constant term up.
pub trait Coefficients {
    /// The leading bits of ln 2: few enough that its product with any exponent is exact.
    const LN2_HIGH: f64;
    const LN2_LOW: f64;
    /// `2·atanh(s/2) ≈ s + s³·LOG(s²)` for `|s| ≤ 0.4`.
    const LOG: &[f64];
    /// `atan(t) ≈ t + t³·ATAN(t²)` for `|t| ≤ tan(π/8)`.
    const ATAN: &[f64];
}

#[rustfmt::skip]
impl Coefficients for f32 {
    const LN2_HIGH: f64 = 0.693145751953125;
    const LN2_LOW: f64 = 1.4286068203094173e-06;
    // Relative error 2^-28.4.
    const LOG: &[f64] = &[
        0.08333368472400338,
        0.012486806943980919,
        0.0023719921701954925,
    ];
    // Relative error 2^-30.5.
    const ATAN: &[f64] = &[
        -0.3333331547122969,
        0.19998487170822124,
        -0.1424380288827714,
        0.10595642084985046,
        -0.06082494736654387,
    ];
}

#[rustfmt::skip]
impl Coefficients for f64 {
    const LN2_HIGH: f64 = 0.693147180559663;
    const LN2_LOW: f64 = 2.8235290563031577e-13;
    // Relative error 2^-62.7.
    const LOG: &[f64] = &[
        0.08333333333333325,
        0.012500000000017544,
        0.0022321428559343532,
        0.0004340278179979297,
        8.877766980057184e-05,
        1.878794258499564e-05,
        4.0204140484164105e-06,
        1.0558856409740685e-06,
    ];
    // Relative error 2^-59.5.
    const ATAN: &[f64] = &[
        -0.333333333333332,
        0.19999999999953907,
        -0.14285714280229958,
        0.11111110785168307,
        -0.09090897807490336,
        0.0769206110459255,
        -0.06663114149337365,
        0.05847962332275988,
        -0.05039630493333465,
        0.03807273615045255,
        -0.017916037641658035,
    ];
}
