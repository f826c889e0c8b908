// Activations that stay accurate in their tails.

//: sigmoid
template <class T>
__device__ T sigmoid(T x) {
    const T e = exp(-fabs(x));
    return (x < 0 ? e : 1) / (1 + e);
}

//: softrelu
template <class T> __device__ T softrelu(T x) { return fmax(x, T(0)) + log1p(exp(-fabs(x))); }

//: softplus
template <class T>
__device__ T softplus(T x, T beta) {
    const T t = beta * x, tail = log1p(exp(-fabs(t)));
    if (t > 0) return x + tail / beta;
    // The tail is exponential in t, so the rounding error of t has to be put back.
    return (t < -1 && tail != 0 ? fma(tail, fma(beta, x, -t), tail) : tail) / beta;
}

//: far_left
// Whether exp(x) is about to lose digits as a subnormal.
template <class T> __device__ bool far_left(T x) { return x < by_type<T>(-80, -700); }

//: times_exp
// factor * exp(x) far to the left, without the exponential underflowing before the product does.
template <class T>
__device__ T times_exp(T factor, T x) {
    const T half = exp(x / 2);
    return half == 0 ? copysign(half, factor) : factor * half * half;
}

//: silu
template <class T> __device__ T silu(T x) { return far_left(x) ? times_exp(x, x) : x * sigmoid(x); }

//: mish
template <class T>
__device__ T mish(T x) {
    if (far_left(x)) return times_exp(x, x);
    if (x > 20) return x;
    const T e = exp(x), n = e * (e + 2);  // tanh(log(1 + e)) = n / (n + 2)
    return x * (n / (n + 2));
}

//: gaussian_exponent
// exp(-x^2 / 4), with the rounding error of the square put back.
template <class T>
__device__ T gaussian_exponent(T x) {
    const T square = x * x, rough = exp(square / -4);
    return rough == 0 ? rough : fma(rough, fma(x, x, -square) / -4, rough);
}

//: gelu
template <class T>
__device__ T gelu(T x) {
    if (!(x < by_type<T>(-12.5, -37))) return x * normcdf(x);
    // Here normcdf nears the subnormals, and its asymptotic series has converged.
    const T half = gaussian_exponent(x), series = polynomial(1 / (x * x), 1, -1, 3, -15, 105, -945, 10395, -135135);
    return T(-0.3989422804014327) * series * half * half;
}

//: gelu_derivative
template <class T>
__device__ T gelu_derivative(T x) {
    const T half = gaussian_exponent(x);
    return half == 0 ? T(x > 0) : fma(T(0.3989422804014327) * x * half, half, normcdf(x));
}

//: gelu_tanh
// x * sigmoid(w) with w = x * (a + b x^2). The tail is exponential in w, so w gets two words.
template <class T>
__device__ T gelu_tanh(T x) {
    if (fabs(x) > 30) return x > 0 ? x : -T(0);
    constexpr double A = 1.5957691216057308, B = 0.07135481627260025;
    constexpr T a = T(A), a_low = T(A - a - 9.96930880911092e-17), b = T(B), b_low = T(B - b - 6.175149918155315e-19);
    const T square = x * x, term = b * square, sum = a + term, w = x * sum;
    const T term_low = fma(b, square, -term) + b * fma(x, x, -square) + b_low * square;
    const T sum_low = (fmax(a, term) - sum) + fmin(a, term) + term_low + a_low;
    const T w_low = fma(x, sum, -w) + x * sum_low;
    if (far_left(w)) return times_exp(fma(x, w_low, x), w);
    const T s = sigmoid(w);
    return x * fma(s * (1 - s), w_low, s);
}

//: tanhshrink
// Near 0, (x cosh x - sinh x) / cosh x: the numerator's series has no cancellation.
template <class T>
__device__ T tanhshrink(T x) {
    if (!(fabs(x) < 2)) return x - tanh(x);
    const T series = polynomial(x * x, 1 / 3., 1 / 30., 1 / 840., 1 / 45360., 1 / 3991680., 1 / 518918400.,
        1 / 93405312000., 1 / 22230464256000., 1 / 6758061133824000., 1 / 2554547108585472000.,
        1 / 1175091669949317120000., 1 / 646300418472124416000000.);
    return x * x * (series / cosh(x)) * x;
}

//: smooth_l1
template <class T>
__device__ T smooth_l1(T x, T sigma) {
    const T scaled = fabs(x) * sigma;  // sigma^2 alone could overflow
    return scaled * sigma <= 1 ? scaled / 2 * scaled : fabs(x) - T(0.5) / sigma / sigma;
}
