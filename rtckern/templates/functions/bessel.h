// The Bessel functions that CUDA lacks, or has too coarsely.

//: scaled_i0
template <class T>
__device__ T scaled_i0(T x) { return fabs(x) < 8 ? i0e_near(fabs(x)) : i0e_far(1 / fabs(x)) / sqrt(fabs(x)); }

//: scaled_i1
template <class T>
__device__ T scaled_i1(T x) { return fabs(x) < 8 ? x * i1e_near(fabs(x)) : copysign(i1e_far(1 / fabs(x)) / sqrt(fabs(x)), x); }

//: bessel_k0
template <class T>
__device__ T bessel_k0(T x) { return x <= 1 ? k0_near(x * x) - log(x) * i0_near(x * x) : exp(-x) * (k0_far(1 / x) / sqrt(x)); }

//: bessel_k1
template <class T>
__device__ T bessel_k1(T x) {
    if (x == 0) return infinity<T>();
    return x <= 1 ? k1_near(x * x) / x + log(x) * x * i1_near(x * x) : exp(-x) * (k1_far(1 / x) / sqrt(x));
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

//: Cylinder hankel_wave
struct Cylinder { double j, y; };

// From Hankel's P and Q, with the phase x + turn - (v / 2 + 1 / 4) pi. The sine of x is taken
// alone, since x may be too large to add anything to.
__device__ __noinline__ Cylinder hankel_wave(double v, double x, double turn, double p, double q) {
    const double halves = turn / PI - (fmod(v, 4.0) / 2 + 0.25), c = cospi(halves), s = sinpi(halves);
    const double cosine = cos(x) * c - sin(x) * s, sine = sin(x) * c + cos(x) * s;
    return {p * cosine - q * sine, p * sine + q * cosine};
}

//: debye_holds debye
__device__ inline double debye_root(double v, double x) { return sqrt(fabs(x - v)) * sqrt(x / 4 + v / 4) * 2; }

// Not where both are small, and not within about 11 cbrt(x) of v = x.
__device__ inline bool debye_holds(double v, double x) {
    const double root = debye_root(v, x), ratio = v / root;
    return root >= 30 + 100 * ratio * ratio;
}

// Debye's expansions for v >= 0 (DLMF 10.19).
__device__ __noinline__ Cylinder debye(double v, double x) {
    const double root = debye_root(v, x), ratio = root / v, t2 = (x > v ? -1 : 1) / (ratio * ratio);
    double sums[2] = {}, power = rsqrt(PI / 2) / sqrt(root);  // of the even and the odd terms
    #pragma unroll 1
    for (int k = 0, end = 1; end <= sizeof(DEBYE) / sizeof(double); end += ++k + 1) {
        double term = 0;
        for (int n = 1; n <= k + 1; ++n) term = term * t2 + DEBYE[end - n];
        (k % 2 ? sums[1] : sums[0]) += term * power;
        power /= x > v && k % 2 ? -root : root;
    }
    if (x > v) {
        if (ratio < 1) return hankel_wave(0, v * (ratio - atan(ratio)), 0, sums[0], -sums[1]);
        return hankel_wave(v, x, v * (asin(v / x) - v / (x + root)), sums[0], -sums[1]);
    }
    const double growth = ratio < 1 / 3. ? v * atanh_excess(ratio) : v * log_quotient(v / 2 + root / 2, x) + (v * LN2 - root);
    return {exp(-growth) * (sums[0] + sums[1]) / 2, -exp_over(growth, 1 / (sums[0] - sums[1]))};
}

//: MOST_ORDER recurred
// Beyond this order, the recurrence across v = x would take too many steps.
constexpr double MOST_ORDER = 0x1p31;

// From the values at the orders v - step and v, the one that is `count` steps further on.
__device__ inline double recurred(double before, double value, double v, double step, int count, double x) {
    for (int n = 0; n < count && is_finite(value); ++n) {
        const double next = 2 * (v + n * step) / x * value - before;
        before = value, value = next;
    }
    return value;
}

//: rising_y
// For v >= 0, which is whole unless x is over 31. Y grows with its order, so it recurs upwards.
__device__ __noinline__ double rising_y(double v, double x) {
    if (debye_holds(v, x)) return debye(v, x).y;
    if (v > MOST_ORDER) return not_a_number<double>();
    if (x > 31) {
        int count = 1;
        while (count + 2 <= v && !(v - count < x && debye_holds(v - count, x))) ++count;
        return recurred(debye(v - count - 1, x).y, debye(v - count, x).y, v - count, 1, count, x);
    }
    const double r = 1 / (x * x), size = sqrt(2 / PI / x);
    const double first = x < 8 ? y0(x) : size * hankel_wave(0, x, 0, hankel_p0(r), hankel_q0(r) / x).y;
    const double second = x < 8 ? y1(x) : size * hankel_wave(1, x, 0, hankel_p1(r), hankel_q1(r) / x).y;
    return v == 0 ? first : recurred(first, second, 1, 1, v - 1, x);
}

//: bessel_y
__device__ inline double bessel_y(double order, double x) {
    const double n = trunc(fabs(order)), sign = order < 0 ? cospi(n) : 1;
    if (!(x >= 0 && is_finite(x) && is_finite(n))) return not_a_number<double>();
    return sign * (x == 0 ? -infinity<double>() : rising_y(n, x));
}

//: falling_j
__device__ inline bool series_holds(double v, double x) { return x * x <= 4 * (fabs(v) + 1) && fabs(v) < 170; }

__device__ __noinline__ double direct_j(double v, double x) {
    if (!series_holds(v, x)) return x == 0 ? 0 : debye(v, x).j;
    double sum = 1;
    for (int n = 40; n > 0; --n) sum = 1 - sum * x * x / (4 * n * (v + n));
    const double half = pow(x, v / 2) * exp2(-v / 2);
    return half / (fabs(v) < 1 ? tgamma(v + 1) : v * tgamma(v)) * sum * half;
}

// For v >= 0, or any that is not whole if x is up to 31. J recurs downwards.
__device__ __noinline__ double falling_j(double v, double x) {
    if (series_holds(v, x) || debye_holds(fabs(v), x)) return direct_j(v, x);
    if (v > MOST_ORDER) return not_a_number<double>();
    int count = 1;
    while (!(v + count > x && (series_holds(v + count, x) || debye_holds(v + count, x)))) ++count;
    return recurred(direct_j(v + count + 1, x), direct_j(v + count, x), v + count, -1, count, x);
}

//: bessel_j
__device__ __noinline__ double bessel_j(double v, double x) {
    const bool is_whole = v == floor(v);
    if (!is_finite(v) || !is_finite(x) || (x < 0 && !is_whole)) return not_a_number<double>();
    if (is_whole) return ((v < 0) != (x < 0) ? cospi(v) : 1) * falling_j(fabs(v), fabs(x));
    if (v > 0 || (x <= 31 && !debye_holds(-v, x))) return falling_j(v, x);
    return cospi(v) * falling_j(-v, x) + sinpi(v) * rising_y(-v, x);
}
