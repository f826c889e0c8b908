// Complex numbers, with the branch cuts and special values of C99, which NumPy follows.
// The long ones are not inlined: a copy for each lane would take seconds to compile.

//: Complex c64 c128
template <class T>
struct alignas(8) Complex {
    T re, im;
    Complex() = default;
    __device__ Complex(T re, T im = 0) : re(re), im(im) {}
    __device__ T real() const { return re; }
    __device__ T imag() const { return im; }
    template <int = 0>  // so that a user's own abs wins
    friend __device__ T abs(Complex z) { return hypot(z.re, z.im); }
    __device__ Complex operator-() const { return {-re, -im}; }
    friend __device__ Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
    friend __device__ Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
    friend __device__ Complex operator*(Complex a, Complex b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
    friend __device__ Complex operator/(Complex a, T b) { return {a.re / b, a.im / b}; }
    friend __device__ bool operator==(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
    friend __device__ bool operator!=(Complex a, Complex b) { return !(a == b); }
};
typedef Complex<float> c64;
typedef Complex<double> c128;

//: times_i over_i
template <class T> __device__ Complex<T> times_i(Complex<T> z) { return {-z.im, z.re}; }
template <class T> __device__ Complex<T> over_i(Complex<T> z) { return {z.im, -z.re}; }

//: safe_scale
// A power of 4 that takes z away from overflow and from the subnormals.
template <class T>
__device__ T safe_scale(Complex<T> z) {
    const T size = fmax(fabs(z.re), fabs(z.im));
    return size > by_type<T>(0x1p125, 0x1p1021) ? T(0.0625) : size < by_type<T>(0x1p-100, 0x1p-960) ? T(0x1p60) : 1;
}

//: complex_divide
// Smith's method, on operands scaled so that its sums cannot overflow.
template <class T>
__device__ Complex<T> complex_divide(Complex<T> a, Complex<T> b) {
    if (b.re == 0 && b.im == 0) return a / T(0);
    const T a_scale = safe_scale(a), b_scale = safe_scale(b), back = b_scale / a_scale;
    a = {a.re * a_scale, a.im * a_scale}, b = {b.re * b_scale, b.im * b_scale};
    if (fabs(b.re) < fabs(b.im)) a = over_i(a), b = over_i(b);
    const T ratio = b.im / b.re, size = b.re + b.im * ratio;
    return {(a.re + a.im * ratio) / size * back, (a.im - a.re * ratio) / size * back};
}

//: complex_reciprocal
template <class T>
__device__ Complex<T> complex_reciprocal(Complex<T> z) {
    return z == Complex<T>(0) ? z / T(0) : complex_divide(Complex<T>(1), z);
}

//: complex_sign
template <class T>
__device__ __noinline__ Complex<T> complex_sign(Complex<T> z) {
    if (is_inf(z.re) != is_inf(z.im)) return is_inf(z.re) ? Complex<T>(copysign(T(1), z.re)) : Complex<T>(0, copysign(T(1), z.im));
    const T scale = safe_scale(z);
    z = {z.re * scale, z.im * scale};
    return z == Complex<T>(0) ? Complex<T>(0) : z / hypot(z.re, z.im);
}

//: complex_sqrt
template <class T>
__device__ __noinline__ Complex<T> complex_sqrt(Complex<T> z) {
    if (is_inf(z.im)) return {fabs(z.im), z.im};
    if (z.re == 0 && z.im == 0) return {0, z.im};
    const T scale = safe_scale(z), x = fabs(z.re) * scale;
    const T large = sqrt((x + hypot(x, z.im * scale)) / 2) / sqrt(scale), small = fabs(z.im) / (2 * large);
    return z.re < 0 ? Complex<T>(small, copysign(large, z.im)) : Complex<T>(large, copysign(small, z.im));
}

//: polar
// root^2 * (cos angle, sin angle). The radius comes as its root, since it may overflow alone.
template <class T>
__device__ Complex<T> polar(T radius, T root, T angle) {
    if (angle == 0) return {radius, angle};
    if (!is_finite(angle)) return radius == 0 ? Complex<T>(0) : Complex<T>(is_inf(root) ? root : angle - angle, angle - angle);
    T sine, cosine;
    sincos(angle, &sine, &cosine);
    return is_inf(radius) ? Complex<T>(root * cosine * root, root * sine * root) : Complex<T>(radius * cosine, radius * sine);
}

//: complex_exp
template <class T>
__device__ Complex<T> complex_exp(Complex<T> z) {
    const T radius = exp(z.re);
    if (is_finite(z.re) && !is_finite(z.im)) return {z.im - z.im, z.im - z.im};
    return polar(radius, is_inf(radius) ? exp(z.re / 2) : 0, z.im);
}

//: complex_exp2
template <class T>
__device__ __noinline__ Complex<T> complex_exp2(Complex<T> z) {
    if (is_finite(z.re) && !is_finite(z.im)) return {z.im - z.im, z.im - z.im};
    return polar(exp2(z.re), exp2(z.re / 2), z.im * T(LN2));
}

//: complex_expm1
template <class T>
__device__ __noinline__ Complex<T> complex_expm1(Complex<T> z) {
    const T half = sin(z.im / 2);
    return {expm1(z.re) * cos(z.im) - 2 * half * half, exp(z.re) * sin(z.im)};
}

//: log_size
// log(abs(z)), also near the unit circle and at the ends of the range.
template <class T>
__device__ T log_size(Complex<T> z) {
    const T scale = safe_scale(z), size = hypot(z.re * scale, z.im * scale);
    if (!(size > T(0.7) && size < T(1.4))) return scale == 1 ? log(size) : log(size) - log(scale);
    const T large = fmax(fabs(z.re), fabs(z.im)), small = fmin(fabs(z.re), fabs(z.im)), square = small * small;
    return log1p(fma(large - 1, large + 1, square) + fma(small, small, -square)) / 2;
}

//: complex_log
template <class T> __device__ __noinline__ Complex<T> complex_log(Complex<T> z) { return {log_size(z), atan2(z.im, z.re)}; }

//: complex_log2
template <class T> __device__ Complex<T> complex_log2(Complex<T> z) { return complex_log(z) / T(LN2); }

//: complex_log10
template <class T> __device__ Complex<T> complex_log10(Complex<T> z) { return complex_log(z) / T(2.302585092994046); }

//: complex_log1p
template <class T>
__device__ __noinline__ Complex<T> complex_log1p(Complex<T> z) {
    if (!(fabs(z.re) + fabs(z.im) < T(0.5))) return complex_log(Complex<T>(z.re + 1, z.im));
    return {log1p(fma(z.re, z.re + 2, z.im * z.im)) / 2, atan2(z.im, z.re + 1)};
}

//: complex_power
template <class T>
__device__ __noinline__ Complex<T> complex_power(Complex<T> a, Complex<T> b) {
    if (b == Complex<T>(0)) return Complex<T>(1);
    if (a == Complex<T>(0)) return b.re > 0 ? Complex<T>(0) : Complex<T>(not_a_number<T>(), not_a_number<T>());
    if (b.im != 0 || !(fabs(b.re) < 100) || b.re != floor(b.re)) return complex_exp(b * complex_log(a));
    int count = int(fabs(b.re));
    for (; count % 2 == 0; count /= 2) a = a * a;
    Complex<T> result = a;
    while (count /= 2) {
        a = a * a;
        if (count % 2) result = result * a;
    }
    return b.re < 0 ? complex_divide(Complex<T>(1), result) : result;
}

//: complex_sinh
template <class T>
__device__ __noinline__ Complex<T> complex_sinh(Complex<T> z) {
    if (z.im == 0) return {sinh(z.re), z.im};
    if (!is_finite(z.im)) return {z.re == 0 || is_inf(z.re) ? z.re : z.im - z.im, z.im - z.im};
    if (!(fabs(z.re) > 40)) return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)};
    const T root = exp(fabs(z.re) / 2);
    return {copysign(root, z.re) / 2 * cos(z.im) * root, root / 2 * sin(z.im) * root};
}

//: complex_cosh
template <class T>
__device__ __noinline__ Complex<T> complex_cosh(Complex<T> z) {
    if (z.im == 0) return {cosh(z.re), copysign(T(1), z.re) * z.im};
    if (!is_finite(z.im)) return {is_inf(z.re) ? fabs(z.re) : z.im - z.im, z.re == 0 ? z.re : z.im - z.im};
    if (!(fabs(z.re) > 40)) return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)};
    const T root = exp(fabs(z.re) / 2);
    return {root / 2 * cos(z.im) * root, copysign(root, z.re) / 2 * sin(z.im) * root};
}

//: complex_tanh
// Kahan's form, which has no cancellation.
template <class T>
__device__ __noinline__ Complex<T> complex_tanh(Complex<T> z) {
    if (z.im == 0) return {tanh(z.re), z.im};
    if (!is_finite(z.im)) return is_inf(z.re) ? Complex<T>(copysign(T(1), z.re)) : Complex<T>(z.re == 0 ? z.re : z.im - z.im, z.im - z.im);
    if (fabs(z.re) > 20) return {copysign(T(1), z.re), 4 * sin(z.im) * cos(z.im) * exp(-fabs(z.re)) * exp(-fabs(z.re))};
    const T t = tan(z.im), secant2 = 1 + t * t, s = sinh(z.re);
    return Complex<T>(secant2 * sqrt(1 + s * s) * s, t) / (1 + secant2 * s * s);
}

//: complex_sin
template <class T> __device__ Complex<T> complex_sin(Complex<T> z) { return over_i(complex_sinh(times_i(z))); }

//: complex_cos
template <class T> __device__ Complex<T> complex_cos(Complex<T> z) { return complex_cosh(times_i(z)); }

//: complex_tan
template <class T> __device__ Complex<T> complex_tan(Complex<T> z) { return over_i(complex_tanh(times_i(z))); }

//: is_far
// Whether 1 is lost beside z, so that the inverse functions are logarithms.
template <class T> __device__ bool is_far(Complex<T> z) { return fmax(fabs(z.re), fabs(z.im)) > T(1e9); }

//: complex_asin
// The inverse functions are Kahan's, from the roots of 1 - z and 1 + z.
template <class T>
__device__ __noinline__ Complex<T> complex_asin(Complex<T> z) {
    if (is_far(z)) return {atan2(z.re, fabs(z.im)), copysign(log_size(z) + T(LN2), z.im)};
    if (z.re == 0) return {z.re, asinh(z.im)};
    const Complex<T> a = complex_sqrt(Complex<T>(1 - z.re, -z.im)), b = complex_sqrt(Complex<T>(1 + z.re, z.im));
    return {atan2(z.re, a.re * b.re - a.im * b.im), asinh(a.re * b.im - a.im * b.re)};
}

//: complex_acos
template <class T>
__device__ __noinline__ Complex<T> complex_acos(Complex<T> z) {
    if (is_far(z)) return {atan2(fabs(z.im), z.re), -copysign(log_size(z) + T(LN2), z.im)};
    if (z.re == 0) return {T(PI / 2), -asinh(z.im)};
    const Complex<T> a = complex_sqrt(Complex<T>(1 - z.re, -z.im)), b = complex_sqrt(Complex<T>(1 + z.re, z.im));
    return {2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}

//: complex_asinh
template <class T> __device__ Complex<T> complex_asinh(Complex<T> z) { return over_i(complex_asin(times_i(z))); }

//: complex_acosh
template <class T>
__device__ Complex<T> complex_acosh(Complex<T> z) {
    const Complex<T> angle = complex_acos(z);
    return {fabs(angle.im), copysign(angle.re, z.im)};
}

//: complex_atanh
template <class T>
__device__ __noinline__ Complex<T> complex_atanh(Complex<T> z) {
    const T x = fabs(z.re), y = fabs(z.im);
    if (x == 0) return {z.re, atan(z.im)};
    if (is_far(z)) {
        const T half = hypot(x / 2, y / 2);
        return {copysign(is_inf(half) ? 0 : x / 4 / half / half, z.re), y != y ? y : copysign(T(PI / 2), z.im)};
    }
    const T re = x == 1 && y < T(1e-9) ? (T(LN2) - log(y)) / 2 : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
    return {copysign(re, z.re), atan2(2 * z.im, (1 - x) * (1 + x) - y * y) / 2};
}

//: complex_atan
template <class T> __device__ Complex<T> complex_atan(Complex<T> z) { return over_i(complex_atanh(times_i(z))); }
