// The special functions that CUDA lacks, besides the gamma and Bessel families.

//: log_normcdf
template <class T>
__device__ T log_normcdf(T x) {
    if (x > 0) return log1p(-normcdf(-x));
    return x > -10 ? log(normcdf(x)) : log(erfcx(x * T(-0.7071067811865476)) / 2) - x / 2 * x;
}

//: erfcx_derivative
// 2 x erfcx(x) - 2 / sqrt(pi). That cancels for large x, where a continued fraction takes over.
template <class T>
__device__ T erfcx_derivative(T x) {
    if (!(x > 4)) return 2 * x * erfcx(x) - T(1.1283791670955126);
    T rest = 0;
    for (int n = sizeof(T) * 4; n > 0; --n) rest = T(n) / 2 / (x + rest);
    return -2 * rest * erfcx(x);
}

//: dawson
template <class T>
__device__ T dawson(T x) {
    const T r = 1 / (x * x);
    return fabs(x) < 8 ? x * dawsn_near(fabs(x)) : fma(r, dawsn_far(r), T(1)) / 2 / x;
}

//: dawson_derivative
template <class T>
__device__ T dawson_derivative(T x) {
    const T r = 1 / (x * x);
    return fabs(x) < 8 ? 1 - 2 * x * dawson(x) : -r * dawsn_far(r);
}

//: exponential_e1
template <class T>
__device__ T exponential_e1(T x) {
    return x <= 1 ? fma(x, exp1_near(x), T(-0.5772156649015329)) - log(x) : exp(-x) * (exp1_far(1 / x) / x);
}

//: exp_over
// exp(x) / y, where exp(x) alone may overflow.
template <class T>
__device__ T exp_over(T x, T y) {
    const T half = exp(x / 2);
    return is_inf(half) ? half * copysign(T(1), y) : half / y * half;
}

//: exponential_ei
// Both terms vanish at the root, so it keeps its relative accuracy there.
template <class T>
__device__ T exponential_ei(T x) {
    if (x <= 0) return -exponential_e1(-x);
    if (!(x < 4)) return exp_over(x, x / expi_far(1 / x));
    constexpr T root = T(EXPI_ROOT), root_low = T(EXPI_ROOT - root + EXPI_ROOT_LOW);
    const T past = x - root - root_low;
    return fma(past, expi_near(x), x > T(0.125) ? log1p(past / root) : log(x) + T(0.9874983466453419));
}

//: relative_exp
template <class T>
__device__ T relative_exp(T x) { return x == 0 ? 1 : x > 80 ? exp_over(x, x) : expm1(x) / x; }

//: relative_exp_derivative
template <class T>
__device__ T relative_exp_derivative(T x) {
    if (!(fabs(x) < 1)) return x > 80 ? relative_exp(x) * (1 - 1 / x) : (exp(x) - relative_exp(x)) / x;
    T sum = 1;
    for (int n = sizeof(T) * 2 + 3; n > 0; --n) sum = 1 + sum * x * T((n + 1.0) / (n * (n + 2)));
    return sum / 2;
}

//: box_cox
// In double, since the exponential magnifies the logarithm's error.
__device__ inline double box_cox(double logarithm, double power) {
    const double product = logarithm * power;
    if (power == 0 || fabs(product) < 1e-17) return logarithm;
    return product > 700 ? exp_over(product, power) : expm1(product) / power;
}

//: log_quotient
// log(x / y) of positive numbers, whose quotient may be near 1 or out of range.
template <class T>
__device__ T log_quotient(T x, T y) {
    const T ratio = x / y;
    if (ratio > T(0.5) && ratio < 2) return log1p((x - y) / y);
    return ratio > by_type<T>(0x1p-126, 0x1p-1022) && is_finite(ratio) ? log(ratio) : log(x) - log(y);
}

//: relative_entropy
template <class T>
__device__ T relative_entropy(T x, T y) {
    if (x > 0 && y > 0) return x * log_quotient(x, y);
    return x != x || y != y ? x + y : x == 0 && y >= 0 ? 0 : infinity<T>();
}

//: atanh_excess
// atanh(r) - r, for abs(r) up to 1/3.
template <class T>
__device__ T atanh_excess(T r) {
    T sum = 0;
    #pragma unroll
    for (int n = sizeof(T) * 4 + 3; n > 1; n -= 2) sum = (sum + T(1.0 / n)) * (r * r);
    return sum * r;
}

//: deviance
// x log(x / y) - x + y, of positive numbers. `excess` is x - y, which the caller may know better.
template <class T>
__device__ T deviance(T x, T y, T excess) {
    const T r = excess / (x > 1 ? x / 2 + y / 2 : x + y) * T(x > 1 ? 0.5 : 1);
    return fabs(r) < T(1 / 3.) ? fma(excess, r, x * (2 * atanh_excess(r))) : fma(x, log_quotient(x, y), -excess);
}

//: kullback_leibler
template <class T>
__device__ T kullback_leibler(T x, T y) {
    return x > 0 && y > 0 ? deviance(x, y, x - y) : x == 0 && y >= 0 ? y : relative_entropy(x, y);
}

//: complete_elliptic
// The integral of (a cos^2 + b sin^2) / sqrt(1 - m sin^2) over a quarter turn, by Bulirsch's form
// of the arithmetic-geometric mean. No term is negative, so nothing cancels.
__device__ inline double complete_elliptic(double m, double a, double b) {
    double low = sqrt(1 - m), high = 1;
    if (low == 0 && b == 0) return a;
    if (low == 0 || is_inf(low)) return low == 0 || is_inf(b) ? infinity<double>() : 0;
    if (low > 1) {
        const double first = a;
        a = b / low, b = first / low, low = 1 / low;
    }
    for (int n = 0; n < 16; ++n) {
        const double mean = (high + low) / 2, next = (a + b) / 2;
        const bool is_last = !(high - low > high * 0x1p-27);
        b = (a * low + b * high) / (2 * mean), a = next;
        low = sqrt(high * low), high = mean;
        if (is_last) break;
    }
    return PI / 4 * (a + b) / high;
}
