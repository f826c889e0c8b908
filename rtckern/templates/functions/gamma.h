// The relatives of the gamma function. Those of several arguments work in double, and are not
// inlined: a copy for each lane would take seconds to compile.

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
    constexpr T root = T(DIGAMMA_ROOT), root_low = T(DIGAMMA_ROOT - root + DIGAMMA_ROOT_LOW);
    return sum + (x - root - root_low) * digamma_near(x) / x;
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

//: hurwitz_sum
// `factor` times the sum of (q + n)^-s, for q > 0, by Euler and Maclaurin's formula. It is summed
// in units of its first term, so that only a result out of range overflows.
__device__ __noinline__ double hurwitz_sum(double s, double q, double factor = 1) {
    const double root = pow(q, -s / 2), least = 0x1p-60 * fmin(s - 1, 1.0);  // the tail grows as s nears 1
    if (root == 0 || is_inf(root)) return root * factor;
    double sum = 0, term = 1;
    int n = 0;
    for (; n < 200 && q + n < 12 + 2 * s && term > least; term = exp(-s * log1p(++n / q))) sum += term;
    if (term > least) {
        const double bernoulli[] = {1 / 6., -1 / 30., 1 / 42., -1 / 30., 5 / 66., -691 / 2730., 7 / 6.};
        const double far = q + n;
        double series = 0.5, rising = s / far / 2;
        for (int k = 1; k <= 7; ++k) {
            series += bernoulli[k - 1] * rising;
            rising *= (s + 2 * k - 1) / far * ((s + 2 * k) / far) / ((2 * k + 1) * (2 * k + 2));
        }
        return (factor * root * (sum + series * term) + factor * root * far * term / (s - 1)) * root;
    }
    return factor * root * sum * root;
}

//: hurwitz_zeta
__device__ inline double hurwitz_zeta(double s, double q, double factor = 1) {
    if (!(s > 1)) return s == 1 ? infinity<double>() : not_a_number<double>();
    if (!(q <= 0)) return q != q ? q : hurwitz_sum(s, q, factor);
    if (q == floor(q)) return infinity<double>() * factor;
    if (s != floor(s)) return not_a_number<double>();
    const double sign = cospi(s), above = q - floor(q), below = ceil(q) - q;
    const double around = above == below && sign < 0 ? 0 : hurwitz_sum(s, above, factor) + sign * hurwitz_sum(s, below, factor);
    return is_inf(around) ? around : around - sign * hurwitz_sum(s, 1 - q, factor);
}

//: riemann_zeta
__device__ __noinline__ double riemann_zeta(double s) {
    if (!(s < -0.5)) return s > 60 ? 1 : s != s ? s : hurwitz_sum(s, 1);
    const double sine = sinpi(s / 2);
    if (sine == 0) return 0;
    const double half = s > -170 ? sqrt(tgamma(-s)) : exp(lgamma(-s) / 2), part = s > -300 ? half * pow(2 * PI, s / 2) : infinity<double>();
    return sine * -s / PI * hurwitz_sum(1 - s, 1) * part * part;
}

//: polygamma_of_order
__device__ __noinline__ double polygamma_of_order(double n, double x) {
    if (!(n >= 0) || n != floor(n)) return not_a_number<double>();
    return n == 0 ? digamma(x) : -cospi(n) * hurwitz_zeta(n + 1, x, tgamma(n + 1));
}

//: STIRLING stirling_error
__device__ const double STIRLING[] = {1 / 12., -1 / 360., 1 / 1260., -1 / 1680., 1 / 1188., -691 / 360360., 1 / 156.};

// What Stirling's formula leaves of lgamma(x).
__device__ __noinline__ double stirling_error(double x) {
    if (x < 10) return lgamma(x) - (x - 0.5) * log(x) + x - 0.9189385332046728;
    double sum = 0;
    for (int k = 6; k >= 0; --k) sum = sum / (x * x) + STIRLING[k];
    return sum / x;
}

//: log_rising
// lgamma(a + b) - lgamma(a) for b below 10, with its relative accuracy as b goes to 0.
__device__ __noinline__ double log_rising(double a, double b) {
    double sum = 0;
    for (; a < 10; a += 1) sum -= b > a ? log_quotient(a + b, a) : log1p(b / a);
    const double growth = log1p(b / a), twice = expm1(-2 * growth);
    double power = 1 / a, change = expm1(-growth);
    for (int k = 0; k < 7; ++k, power /= a * a, change += twice + change * twice) sum += STIRLING[k] * power * change;
    return sum + b * (log(a + b) - 1) + (b < a * 1e-17 ? b - 0.5 * growth : (a - 0.5) * growth);
}

//: digamma_gap
// digamma(a + b) - digamma(a), likewise.
__device__ __noinline__ double digamma_gap(double a, double b) {
    if (!(a > 0 && b > 0 && b < a)) return digamma(a + b) - digamma(a);
    double sum = 0;
    for (; a < 12; a += 1) sum += b / (a + b) / a;
    const double growth = log1p(b / a), twice = expm1(-2 * growth);
    double power = 1 / (a * a), change = twice;
    for (int k = 0; k < 7; ++k, power /= a * a, change += twice + change * twice) sum -= (2 * k + 1) * STIRLING[k] * power * change;
    return sum + growth + b / (a + b) / a / 2;
}

//: positive_log_beta
__device__ __noinline__ double positive_log_beta(double first, double second) {
    const double a = fmax(first, second), b = fmin(first, second);
    if (is_inf(a)) return -a;
    if (b < 10) return lgamma(b) - log_rising(a, b);
    const double errors = stirling_error(a) + stirling_error(b) - stirling_error(a + b), growth = log1p(b / a);
    return errors + 0.9189385332046728 - log(b) / 2 - (a - 0.5) * growth - b * log1p(a / b);
}

//: reflected_beta
// As factor * beta(a, b)^power, with positive a and b.
struct ReflectedBeta { double factor, a, b, power; };
__device__ __noinline__ ReflectedBeta reflected_beta(double first, double second) {
    const double a = fmax(first, second), b = fmin(first, second), sine = sinpi(b), rest = (1 - b) - a;
    if (first != first || second != second) return {first + second, 1, 1, 1};
    if (b > 0) return {1, a, b, 1};
    if (b == floor(b) && a == floor(a) && rest > 0 && is_finite(b)) {  // poles above and below
        return a > 0 ? ReflectedBeta{cospi(a), a, rest, 1} : ReflectedBeta{cospi(second) * infinity<double>(), 1, 1, 1};
    }
    if (b == floor(b) || (a <= 0 && a == floor(a))) return {infinity<double>(), 1, 1, 1};
    if (is_inf(a)) return {sine * a, 1, 1, 1};
    if (a + b > 0) return {PI / sine / a, 1 - b, a + b, -1};
    const double both = sinpi((a - rint(a)) + (b - rint(b))) * cospi(rint(a)) * cospi(rint(b));
    return a > 0 ? ReflectedBeta{both / sine, a, rest, 1} : ReflectedBeta{both / sine * PI / sinpi(a) / rest, 1 - a, 1 - b, -1};
}

//: log_beta
__device__ inline double log_beta(double a, double b) {
    const ReflectedBeta it = reflected_beta(a, b);
    return log(fabs(it.factor)) + it.power * positive_log_beta(it.a, it.b);
}

//: euler_beta
__device__ __noinline__ double euler_beta(double first, double second) {
    const ReflectedBeta it = reflected_beta(first, second);
    const double a = fmax(it.a, it.b), b = fmin(it.a, it.b);
    if (a + b < 170 && b > 1e-300) {
        const double value = tgamma(a) / tgamma(a + b) * tgamma(b);
        return it.power > 0 ? it.factor * value : it.factor / value;
    }
    return it.factor == 0 ? 0 : exp_over(it.power * positive_log_beta(a, b), 1 / it.factor);
}

//: tail_integral LARGE_SHAPE
// From this shape on, the series and fractions below would take too many terms near the mean.
constexpr double LARGE_SHAPE = 300;

// The integral over v > 0 of (1 - v)^p (1 + ratio v)^q, divided by the exponential that has the
// same start and times exp(-slope v): a density's tail, by quadrature as far as it matters.
__device__ __noinline__ double tail_integral(double p, double q, double ratio, double slope) {
    const double bend = hypot(sqrt(p), sqrt(q) * ratio), width = 120 / (slope + hypot(slope, sqrt(120.0) * bend));
    double sum = 0;
    #pragma unroll 1
    for (int n = 0; n < sizeof(GAUSS_LEGENDRE) / sizeof(double); n += 2) {
        const double v = width * GAUSS_LEGENDRE[n], w = ratio * v;
        const double fall = (p ? p * deviance(1.0, 1 - v, v) : 0) + (q ? q * deviance(1.0, 1 + w, -w) : 0);
        sum += GAUSS_LEGENDRE[n + 1] * exp(-fall - slope * v);
    }
    return sum * width;
}

//: log_gamma_term
// log(x^a exp(-x) / gamma(a + 1))
__device__ __noinline__ double log_gamma_term(double a, double x) {
    if (a < 10) return a * log(x) - x - lgamma(a + 1);
    return -deviance(a, x, a - x) - stirling_error(a) - log(a) / 2 - 0.9189385332046728;
}

//: gamma_density
__device__ inline double gamma_density(double a, double x) {
    if (!(a >= 0 && x >= 0)) return not_a_number<double>();
    if (a == 0 || is_inf(a) || is_inf(x)) return 0;
    return x == 0 ? pow(x, a - 1) : exp(log_gamma_term(a, x) + log_quotient(a, x));
}

//: incomplete_gamma
// The smaller tail is found directly, and the other as its complement.
__device__ __noinline__ double incomplete_gamma(double a, double x, bool wants_upper) {
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || is_inf(a)))) return not_a_number<double>();
    if (a == 0 || is_inf(x)) return !wants_upper;
    if (x == 0 || is_inf(a)) return wants_upper;
    const bool is_upper = x - a > 1;
    const double term = exp(log_gamma_term(a, x) + (is_upper ? log(a) : 0));
    if (term == 0) return is_upper != wants_upper;
    double tail = 0;
    if (a >= LARGE_SHAPE) {
        tail = term * (is_upper ? tail_integral(0, a - 1, 1, x - a + 1) : a * tail_integral(a - 1, 0, 0, a - x - 1));
    } else if (is_upper) {  // Legendre's fraction, from its end
        const int count = 8 + 120 / x + 10 * sqrt(a / (1 + (x - a) / sqrt(a + 1) / 4));
        for (int n = count; n > 0; --n) tail = n * (a - n) / (x - a + (2 * n + 1) + tail);
        tail = term / (x - a + 1 + tail);
    } else if (a < 1 && wants_upper) {  // the complement would cancel
        const double lead = a * log(x) - log_rising(1, a);
        double power = 1;
        for (int n = 1; n < 26; ++n) tail += (power *= -x / n) / (a + n);
        return -expm1(lead) - exp(lead) * a * tail;
    } else {
        double part = 1;
        for (int n = 1; n < 300 && part > tail * 0x1p-56; part *= x / (a + n++)) tail += part;
        tail *= term;
    }
    return is_upper == wants_upper ? fmin(tail, 1.0) : 1 - fmin(tail, 1.0);
}

//: beta_excess
// a (1 - x) - b x, rounded once. It is 0 at the mean.
__device__ inline double beta_excess(double a, double b, double x) {
    const double y = 1 - x, product = b * x;
    return fma(a, y, -product) - fma(b, x, -product) + a * ((1 - y) - x);
}

//: log_beta_term
// log(x^a (1 - x)^b / beta(a, b))
__device__ __noinline__ double log_beta_term(double a, double b, double x) {
    const double low = a * x + b * x;
    if (fmin(a, b) < 10 || low < 1e-300) return a * log(x) + b * log1p(-x) - positive_log_beta(a, b);
    const double excess = beta_excess(a, b, x), errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b);
    const double fall = deviance(a, low, excess) + deviance(b, a * (1 - x) + b * (1 - x), -excess);
    return errors - fall - log(1 / a + 1 / b) / 2 - 0.9189385332046728;
}

//: beta_density
__device__ inline double beta_density(double a, double b, double x) {
    if (!(a >= 0 && b >= 0 && x >= 0 && x <= 1)) return not_a_number<double>();
    if (a == 0 || b == 0 || is_inf(a) || is_inf(b)) return 0;
    if (x == 0 || x == 1) return x == 0 ? pow(0.0, a - 1) * b : pow(0.0, b - 1) * a;
    return exp(log_beta_term(a, b, x) - log(x) - log1p(-x));
}

//: incomplete_beta
// As for gamma. The fraction is DiDonato and Morris's, in which nothing cancels.
__device__ __noinline__ double incomplete_beta(double a, double b, double x) {
    if (!(a >= 0 && b >= 0 && x >= 0 && x <= 1) || (a == b && (a == 0 || is_inf(a)))) return not_a_number<double>();
    if (a == 0 || is_inf(b)) return x > 0;
    if (b == 0 || is_inf(a)) return x == 1;
    if (x == 0 || x == 1) return x;
    const double logarithm = log_beta_term(a, b, x), log_y = log1p(-x);
    double y = 1 - x, excess = beta_excess(a, b, x), log_tail;
    const bool is_upper = excess + y - x < 0;
    if (is_upper) {
        const double first = a, lower = x;
        a = b, b = first, x = y, y = lower, excess = -excess;
    }
    if (is_upper && a < 1) {  // the complement would cancel
        const double lead = a * log_y + log_rising(b, a) - log_rising(1, a);
        double power = 1, sum = 0;
        for (int n = 1; n < 100; ++n) sum += (power *= (n - b) * x / n) / (a + n);
        return -expm1(lead) - exp(lead) * a * sum;
    }
    if (logarithm < -1500) return is_upper;
    if (fmin(a, b) >= LARGE_SHAPE) {
        log_tail = log(tail_integral(a - 1, b - 1, x / y, (excess + x - y) / y) / y);
    } else {  // by Lentz's method
        double value = (excess + 1) / (a + 1), above = value, below = 0;
        for (int n = 1; n < 500; ++n) {
            const double middle = a + (2 * n - 1), part = n * ((b - n) * x) / middle;
            const double numerator = (n == 1 ? 1 : a + (n - 1)) / middle * ((a + (n - 1)) * x + b * x) * part;
            const double denominator = n + part + (a + n) / (middle + 2) * (excess + 1 + n * (1 + y));
            below = 1 / (denominator + numerator * below), above = denominator + numerator / above;
            value *= above * below;
            if (!(fabs(above * below - 1) > 0x1p-53)) break;
        }
        log_tail = -log(a) - log(value);
    }
    const double tail = fmin(exp(logarithm + log_tail), 1.0);
    return is_upper ? 1 - tail : tail;
}
