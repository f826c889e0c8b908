// Functions in double precision, as accurate as the library's. That has branches which a warp must
// take in turn; these run straight through.

//: high_word
__device__ inline i32 high_word(double x) { return i32(bit_cast<u64>(x) >> 32); }

//: horner
template <int N>
__device__ __forceinline__ double horner(double x, const double (&highest_first)[N]) {
    double sum = highest_first[0];
    #pragma unroll
    for (int n = 1; n < N; ++n) sum = fma(sum, x, highest_first[n]);
    return sum;
}

//: arcsine
__device__ __forceinline__ float arcsine(float x) { return asin(x); }

// Above 1/2 it is pi / 2 - 2 asin(sqrt((1 - x) / 2)).
template <class T>
__device__ __forceinline__ T arcsine(T x) {
    const double size = fabs(x), rest = fma(size, -0.5, 0.5), root = sqrt(rest);
    const bool is_small = size <= 0.5;
    const double z = is_small ? x * x : rest, terms = z * horner(z, ARCSINE_TERMS);
    const double large = fma(root, -2.0, QUARTER_TURN[0]) + fma(-2 * root, terms, QUARTER_TURN[1]);
    return copysign(is_small ? fma(size, terms, size) : large, x);
}

//: log_one_plus
__device__ __forceinline__ float log_one_plus(float x) { return log1p(x); }

// With 1 + x = 2^k (1 + f) and s = f / (2 + f), it is k log(2) + 2 atanh(s), and what the sum lost.
template <class T>
__device__ __forceinline__ T log_one_plus(T x) {
    const double sum = 1 + x;
    const i32 k = (high_word(sum) - 0x3fe6a09e) >> 20;  // so that 1 + f is within a root of 2 of 1
    const double f = k ? bit_cast<double>(bit_cast<u64>(sum) - (u64(k) << 52)) - 1 : x;
    const double lost = k ? (x - (sum - 1)) * rough_reciprocal(sum) : 0;
    const double rough = rough_reciprocal(2 + f), error = fma(-rough, 2 + f, 1.0);
    const double s = f * fma(rough, fma(error, error, error), rough), z = s * s, half_square = 0.5 * f * f;
    const double twos = bit_cast<double>(0x4330000000000800 + i64(k)) - (0x1p52 + 0x800);
    const double small = fma(s, fma(z, horner(z, ATANH_TERMS), half_square), fma(twos, LOG_OF_TWO[1], lost));
    const double result = copysign(fma(twos, LOG_OF_TWO[0], f - (half_square - small)), x);
    const bool is_usual = u32(high_word(sum) - 1) < 0x7fefffff;
    return is_usual ? result : sum == 0 ? -infinity<double>() : sum > 0 ? sum : not_a_number<double>();
}

//: straight_exp
// Within 1 ULP. It has no branch and reads its coefficients from a table, which halves the
// library's instructions. The polynomial is a Chebyshev fit of (exp(r) - 1 - r) / r^2.
__constant__ double EXP_COEFFICIENTS[] = {
    2.510038549551032e-08, 2.7620088445409746e-07, 2.7557268459997064e-06, 2.4801521295954376e-05, 0.00019841269863053618,
    0.0013888888917213717, 0.008333333333330062, 0.04166666666662413, 0.16666666666666669, 0.5000000000000001,
    1 / LN2, -LN2, -2.3190468138462996e-17};
__device__ __forceinline__ double straight_exp(double x) {
    const double* const c = EXP_COEFFICIENTS;
    x = fabs(x) > 768 ? copysign(768.0, x) : x;
    const double shifted = fma(x, c[10], 0x1.8p52), twos = shifted - 0x1.8p52, r = fma(twos, c[12], fma(twos, c[11], x));
    double sum = c[0];
    #pragma unroll
    for (int n = 1; n < 10; ++n) sum = fma(sum, r, c[n]);
    const u32 power = bit_cast<u64>(shifted), half = int(power) >> 1;  // in two steps, to reach subnormals
    return fma(fma(sum, r, 1.0), r, 1.0) * bit_cast<double>(u64(half + 1023) << 52) * bit_cast<double>(u64(power - half + 1023) << 52);
}
