// The special functions that CUDA lacks.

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

//: digamma
template <class T>
__device__ T digamma(T x) {
    if (x == 0) return -1 / x;
    T sum = 0;
    if (x <= -1) {
        if (x == floor(x)) return not_a_number<T>();
        sum = -T(PI) * cospi(x) / sinpi(x);
        x = 1 - x;
    }
    if (!(x < 10)) {
        const T r = 1 / (x * x);
        const T series = polynomial(r, 1 / 12., -1 / 120., 1 / 252., -1 / 240., 1 / 132., -691 / 32760., 1 / 12.);
        return sum + (log(x) - (T(0.5) / x + r * series));
    }
    for (; x < 1; x += 1) sum -= 1 / x;
    for (; x > 2; x -= 1) sum += 1 / (x - 1);
    // With its root factored out, digamma keeps its relative accuracy there.
    // The polynomial is a Chebyshev fit of x digamma(x) / (x - root) on [1, 2].
    constexpr double ROOT = 1.4616321449683622;
    constexpr T root = T(ROOT), root_low = T(ROOT - root + 9.549995429965697e-17);
    const T fit = polynomial(x - T(1.5), 1.4265838140477494, 0.315614744109642, -0.06281369492028008,
        0.017935099659936202, -0.005921836374555441, 0.002105524543932196, -0.0007808823636548008,
        0.0002971387135965835, -0.00011492419795785276, 4.4924967963555466e-05, -1.7687223169837115e-05,
        7.00085274570018e-06, -2.778815077217573e-06, 1.0900440594791301e-06, -4.343344704424389e-07,
        2.086174950945902e-07, -8.330017764155427e-08);
    return sum + (x - root - root_low) * fit / x;
}

//: trigamma
template <class T>
__device__ T positive_trigamma(T x) {
    const int steps = x < 12 ? int(13 - x) : 0;
    const T r = 1 / (x + steps), series = polynomial(r * r, 1 / 6., -1 / 30., 1 / 42., -1 / 30., 5 / 66., -691 / 2730., 7 / 6.);
    T sum = fma(r * r, fma(r, series, T(0.5)), r);
    for (int n = steps - 1; n >= 0; --n) sum += 1 / (x + n) / (x + n);  // smallest first
    return sum;
}
template <class T>
__device__ T trigamma(T x) {
    if (!(x <= -1)) return x < 0 ? positive_trigamma(x + 1) + 1 / x / x : positive_trigamma(x);
    const T ratio = T(PI) / sinpi(x);
    return ratio * ratio - positive_trigamma(1 - x);
}

//: polygamma
// The higher derivatives of digamma, through Hurwitz's zeta function.
template <class T>
__device__ T hurwitz(T s, T q) {
    T sum = 0;
    for (; q < 12 + s; q += 1) sum += pow(q, -s);
    const T bernoulli[] = {T(1 / 6.), T(-1 / 30.), T(1 / 42.), T(-1 / 30.), T(5 / 66.), T(-691 / 2730.), T(7 / 6.)};
    T series = q / (s - 1) + T(0.5), factor = s / (2 * q);
    for (int k = 1; k <= 7; ++k) {
        series += bernoulli[k - 1] * factor;
        factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * q * q);
    }
    return is_inf(q) ? 0 : sum + series * pow(q, -s);
}
template <class T>
__device__ T polygamma(T x, T order) {
    const T s = order + 1, sign = int(s) % 2 ? -1 : 1, part = x - floor(x);
    const T zeta = x < 0 ? hurwitz(s, part) + sign * (hurwitz(s, 1 - part) - hurwitz(s, 1 - x)) : hurwitz(s, x);
    return sign * tgamma(s) * zeta;
}

//: narrow_bessel
// For 16-bit results. CUDA bounds only the absolute error of Bessel functions beyond 8, which is
// too coarse beside their roots, so these use double, and Hankel's expansion far out.
template <int ORDER, bool SECOND_KIND>
__device__ __noinline__ float narrow_bessel(float argument) {
    const double x = argument, size = fabs(x);
    if (!(size > 256) || is_inf(x) || (SECOND_KIND && x < 0)) return SECOND_KIND ? (ORDER ? y1(x) : y0(x)) : ORDER ? j1(x) : j0(x);
    const double mu = 4 * ORDER, r = 1 / (8 * size);
    const double p = 1 - (mu - 1) * (mu - 9) / 2 * r * r, q = (mu - 1) * r * (1 - (mu - 9) * (mu - 25) / 6 * r * r);
    double cosine = sin(size) + cos(size), sine = sin(size) - cos(size);  // of size - pi / 4, times sqrt(2)
    for (int quarter = 0; quarter < ORDER + SECOND_KIND; ++quarter) {
        const double turned = sine;
        sine = -cosine, cosine = turned;
    }
    return (p * cosine - q * sine) * rsqrt(PI * size) * (ORDER && x < 0 ? -1 : 1);
}
