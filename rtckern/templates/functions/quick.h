// Math for 16-bit results: a few parts in 100,000 off, over all of bfloat16's range.
// The polynomials are minimax fits.

//: quick_exp
// As a square, because the instruction flushes subnormals and bfloat16 has them.
__device__ inline float quick_exp(float x) {
    const float half = approximate_exp2(x * float(0.5 / LN2));
    return half * half;
}

//: quick_divide
// A row shares the reciprocal. A power of two brings b to just under 1, so that nothing overflows
// or is flushed on the way.
__device__ inline float quick_divide(float a, float b) {
    const float scale = bit_cast<float>(max(0x7e800000 - (bit_cast<i32>(b) & 0x7f800000), 0x00800000));
    return a * scale * approximate_reciprocal(b * scale);
}

//: reciprocal_of_large
// Scaled, because the instruction flushes subnormals.
__device__ inline float reciprocal_of_large(float x) { return 0.25f * approximate_reciprocal(0.25f * x); }

//: quick_log
// Near 1 the instruction's error is not relative to the result, so a series takes over.
__device__ inline float quick_log(float x) {
    const float d = x - 1;
    return fabs(d) < 0.125f ? d * polynomial(d, 1, -0.499987509, 0.3333102, -0.253262878, 0.203740179) : approximate_log2(x) * float(LN2);
}

//: quick_tanh
__device__ inline float quick_tanh(float x) {
    const float far = fma(-2.0f, approximate_reciprocal(1 + approximate_exp2(x * float(2 / LN2))), 1.0f);
    return fabs(x) < 0.25f ? x * polynomial(x * x, 1, -0.333246056, 0.128770667) : far;
}

//: quick_sqrt
// Scaled, because the instruction flushes subnormals.
__device__ inline float quick_sqrt(float x) {
    const bool is_small = fabs(x) < 1;
    return approximate_sqrt(is_small ? x * 0x1p32f : x) * (is_small ? 0x1p-16f : 1);
}

//: quick_power
// A large exponent would amplify the logarithm's error. The short cuts stay exact.
__device__ __noinline__ float power_rarely(float a, float b) { return pow(a, b); }
__device__ inline float quick_power(float a, float b) {
    if (has_short_cut(b)) return short_power(a, b);
    if (!(fabs(b) <= 32) || b == 0) return power_rarely(a, b);
    const float root = approximate_exp2(0.5f * b * approximate_log2(fabs(a))), size = root * root;
    if (b == rint(b)) return i32(b) & 1 ? copysign(size, a) : size;
    return a < 0 && !is_inf(a) ? not_a_number<float>() : size;
}

//: quick_sigmoid
__device__ inline float quick_sigmoid(float x) {
    const float e = quick_exp(-fabs(x)), share = approximate_reciprocal(1 + e);
    return x < 0 ? e * share : share;
}

//: quick_silu
__device__ inline float quick_silu(float x) { return fmax(x, -200.0f) * quick_sigmoid(x); }

//: quick_softrelu
__device__ inline float quick_softrelu(float x) {
    const float e = quick_exp(-fabs(x));  // the polynomial is log1p(e) / e on [0, 1]
    return fma(e, polynomial(e, 0.999991596, -0.499361545, 0.325207502, -0.210050166, 0.101223342, -0.0238693897), fmax(x, 0.0f));
}

//: quick_softplus
__device__ inline float quick_softplus(float x, float beta) {
    return beta * x > 30 ? x : quick_softrelu(beta * x) * (1 / beta);
}

//: quick_mish
__device__ inline float quick_mish(float x) {
    const float e = quick_exp(fmin(x, 20.0f)), n = e * (e + 2);
    return larger(x, -200.0f) * (n * approximate_reciprocal(n + 2));
}

//: quick_tail
// The square root of ndtr(-size), for size in [0, 14.5]; the polynomial is its log2.
__device__ inline float quick_tail(float size) {
    return approximate_exp2(polynomial(size, -0.500011206, -0.575535178, -0.229316756, -0.0270285122, 0.0043472494,
        -0.000511898717, 4.17692099e-05, -2.20848165e-06, 6.75184211e-08, -9.01539898e-10));
}

//: quick_gelu
__device__ inline float quick_gelu(float x) {
    const float size = fmin(fabs(x), 14.5f), root = quick_tail(size);
    return fma(-size * root, root, x < 0 ? -0.0f : x);
}

//: quick_gelu_derivative
__device__ inline float quick_gelu_derivative(float x) {
    const float size = smaller(fabs(x), 14.5f), root = quick_tail(size);
    const float left = fma(root, root, -0.398942280f * size * quick_exp(-0.5f * size * size));
    return x < 0 ? left : 1 - left;
}

//: quick_gelu_tanh
__device__ inline float quick_gelu_tanh(float x) {
    return fmax(x, -30.0f) * quick_sigmoid(x * fma(x * x, 0.0713548163f, 1.59576912f));
}
