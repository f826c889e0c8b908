// Floating-point basics, and the floats that are narrower than float.

//: PI
#define PI 3.141592653589793

//: LN2
#define LN2 0.6931471805599453

//: infinity
template <class T> __device__ T infinity() { return bit_cast<float>(0x7f800000); }

//: not_a_number
template <class T> __device__ T not_a_number() { return bit_cast<float>(0x7fc00000); }

//: is_inf
template <class T> __device__ bool is_inf(T x) { return fabs(x) == infinity<T>(); }

//: is_finite
template <class T> __device__ bool is_finite(T x) { return fabs(x) < infinity<T>(); }

//: by_type
template <class T>
__device__ constexpr T by_type(double if_float, double if_double) { return T(sizeof(T) == 4 ? if_float : if_double); }

//: Bits
template <int BYTES> struct Unsigned { typedef u64 Type; };
template <> struct Unsigned<4> { typedef u32 Type; };
template <> struct Unsigned<2> { typedef u16 Type; };
template <> struct Unsigned<1> { typedef u8 Type; };
template <class S> using Bits = typename Unsigned<sizeof(S)>::Type;

//: sign_bit
template <class S> __device__ bool sign_bit(S x) { return bit_cast<Bits<S>>(x) >> (8 * sizeof(S) - 1); }

//: is_above
// Where ptxas joins two integer maxima or minima into one VIMNMX3, it drops an operand's negation
// (seen with CUDA 13.0, for sm_90 and sm_100). It finds no maximum in this form of a > b, which takes
// more instructions, and so is only for kernels that compute with integers.
template <class T>
__device__ bool is_above(T a, T b) {
    constexpr bool is_signed = T(-1) < T(0);
    if constexpr (!MAY_NEGATE || T(0.5) != T(0) || sizeof(T) == 1) return a > b;
    else if constexpr (sizeof(T) < 8 && is_signed) return flip_sign_bit(u32(a)) > flip_sign_bit(u32(b));
    else if constexpr (sizeof(T) < 8) return i32(flip_sign_bit(u32(a))) > i32(flip_sign_bit(u32(b)));
    else if constexpr (is_signed) return flip_sign_bit(u64(a)) > flip_sign_bit(u64(b));
    else return i64(flip_sign_bit(u64(a))) > i64(flip_sign_bit(u64(b)));
}

//: larger
template <class T> __device__ T larger(T a, T b) { return is_above(a, b) || a != a ? a : b; }
__device__ inline float larger(float a, float b) { return max_with_nan(a, b); }

//: smaller
template <class T> __device__ T smaller(T a, T b) { return is_above(b, a) || a != a ? a : b; }
__device__ inline float smaller(float a, float b) { return min_with_nan(a, b); }

//: larger_number
template <class T> __device__ T larger_number(T a, T b) { return is_above(a, b) || b != b ? a : b; }

//: smaller_number
template <class T> __device__ T smaller_number(T a, T b) { return is_above(b, a) || b != b ? a : b; }

//: polynomial
// c0 + c1 x + c2 x^2 + ...
template <class T> __device__ T polynomial(T, double c0) { return T(c0); }
template <class T, class... Rest>
__device__ T polynomial(T x, double c0, Rest... rest) { return fma(polynomial(x, rest...), x, T(c0)); }

//: f16
struct f16 {
    u16 bits;
    f16() = default;
    __device__ explicit f16(float x) : bits(float_to_f16(x)) {}
    __device__ operator float() const { return f16_to_float(bits); }
};

//: bf16
struct bf16 {
    u16 bits;
    bf16() = default;
    __device__ explicit bf16(float x) : bits(float_to_bf16(x)) {}
    __device__ operator float() const { return bit_cast<float>(u32(bits) << 16); }
};

//: e4m3
// No infinities; what overflows becomes NaN.
struct e4m3 {
    u8 bits;
    e4m3() = default;
    __device__ explicit e4m3(float x) : bits(float_to_e4m3(x)) {}
    __device__ operator float() const {
        const u16 as_f16 = (bits & 0x7f) == 0x7f ? 0x7e00 : (bits & 0x7f) << 7;
        return f16_to_float(as_f16 | (bits & 0x80) << 8) * 256;
    }
};

//: e5m2
// The upper byte of a float16.
struct e5m2 {
    u8 bits;
    e5m2() = default;
    __device__ explicit e5m2(float x) : bits(float_to_e5m2(x)) {}
    __device__ operator float() const { return f16_to_float(bits << 8); }
};

//: e2m1
// Four bits in a byte of their own. It has no infinity and no NaN: those become 6 and 0.
struct e2m1 {
    u8 bits;
    e2m1() = default;
    __device__ explicit e2m1(float x) {
        // The code is the least of four lines in the size. Adding 2 ** 23 rounds each to a whole number.
        const float size = __saturatef(fabs(x) * 0.125f);
        const float code = fmin(fmin(fma(size, 16.0f, 0x1p23f), fma(size, 8.0f, 0x1p23f + 2)), fmin(fma(size, 4.0f, 0x1p23f + 4), 0x1p23f + 7));
        bits = bit_cast<u32>(code) | (bit_cast<u32>(x) >> 28 & 8);
    }
    __device__ operator float() const { return f16_to_float((bits & 7) << 9 | (bits > 7) << 15) * 0x1p14f; }
};

//: e8m0
// A power of two: the exponent of a float. Ties go up, and what is not above 0 becomes NaN.
struct e8m0 {
    u8 bits;
    e8m0() = default;
    __device__ explicit e8m0(float x) {
        const u32 given = bit_cast<u32>(x);
        bits = given - 1 >= 0x7f800000 ? 255 : given < 0x600000 ? 0 : (given + 0x400000) >> 23;
    }
    __device__ operator float() const { return bit_cast<float>(u32(bits) << 23 | (bits == 0 || bits == 255) << 22); }
};

//: narrow_bits
// Rounds to a float of WIDTH bits, to nearest even. Overflow gives the bits TOO_LARGE.
template <int WIDTH, int FRACTION, int BIAS, u32 TOO_LARGE, u32 NOT_A_NUMBER>
__device__ u32 narrow_bits(float x) {
    constexpr u32 DROPPED = 23 - FRACTION, REBIAS = (127 - BIAS) << 23, CARRIER = (151 - BIAS - FRACTION) << 23;
    const u32 size = bit_cast<u32>(x) & 0x7fffffff;
    // Adding the carrier leaves a subnormal's bits, rounded, at the end of the sum.
    const u32 subnormal = bit_cast<u32>(fabs(x) + bit_cast<float>(CARRIER)) - CARRIER;
    const u32 normal = (size - REBIAS + (1 << (DROPPED - 1)) - 1 + (size >> DROPPED & 1)) >> DROPPED;
    const u32 bits = size < REBIAS + (1 << 23) ? subnormal : normal < TOO_LARGE ? normal : TOO_LARGE;
    return (x != x ? NOT_A_NUMBER : bits) | bit_cast<u32>(x) >> 31 << (WIDTH - 1);
}

//: round_to_bf16
__device__ inline u16 round_to_bf16(float x) {
    const u32 bits = bit_cast<u32>(x);
    return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

//: rounded
template <class S> __device__ float rounded(float x) { return S(x); }

//: round_to_odd
// A float that rounds to any narrower float just as x itself would.
__device__ inline float round_to_odd(double x) {
    const float near = to_float32(x);
    if (double(near) == x || x != x) return near;
    return bit_cast<float>((bit_cast<u32>(near) - (fabs(double(near)) > fabs(x))) | 1);
}

//: Format
// The bits after the point, and the exponent of the least normal number.
template <class S> struct Format { enum { FRACTION = 23, LEAST = -126 }; };
template <> struct Format<bf16> { enum { FRACTION = 7, LEAST = -126 }; };
template <> struct Format<f16> { enum { FRACTION = 10, LEAST = -14 }; };
template <> struct Format<e4m3> { enum { FRACTION = 3, LEAST = -6 }; };
template <> struct Format<e5m2> { enum { FRACTION = 2, LEAST = -14 }; };
template <> struct Format<e2m1> { enum { FRACTION = 1, LEAST = 0 }; };

//: round_by
// To a neighbour among the values of S: the one away from 0, if x is past the fraction u of the way.
template <class S, class T>
__device__ float round_by(T x, T u) {
    constexpr int OWN = sizeof(T) == 4 ? 23 : 52, BIAS = sizeof(T) == 4 ? 127 : 1023, DROPPED = OWN - Format<S>::FRACTION;
    if constexpr (BIAS + Format<S>::LEAST == 1) {  // S is the upper bits of T
        constexpr u32 LOW = (1 << DROPPED) - 1;
        return x != x ? x : bit_cast<float>((bit_cast<u32>(x) + LOW - u32(u * (LOW + 1))) & ~LOW);
    } else {
        const int step = max(int(bit_cast<Bits<T>>(fabs(x)) >> OWN), BIAS + Format<S>::LEAST) - Format<S>::FRACTION;
        const T steps = fabs(x) * bit_cast<T>(Bits<T>(2 * BIAS - step) << OWN), whole = floor(steps);
        return copysign((whole + (u < steps - whole)) * bit_cast<T>(Bits<T>(step) << OWN), x);
    }
}

//: saturate
template <class I, class T>
__device__ I saturate(T x) {
    constexpr bool IS_SIGNED = I(-1) < I(1);
    constexpr I MOST = I(~0ull >> (64 - 8 * sizeof(I) + IS_SIGNED)), LEAST = I(~MOST);
    return x != x ? I(0) : x <= T(LEAST) ? LEAST : x >= T(MOST) ? MOST : I(x);
}

//: step_towards
// nextafter among the values of the storage type S.
template <class S, class T>
__device__ T step_towards(T a, T b) {
    const Bits<S> bits = bit_cast<Bits<S>>(S(a == 0 ? copysign(a, b) : a));
    const T moved = bit_cast<S>(Bits<S>(bits + ((a == 0) | ((a < b) == (a > 0)) ? 1 : -1)));
    const T unmoved = a != a ? a : b;
    return (a < b) | (a > b) ? moved : unmoved;  // no branch, so that it is hoisted for scalars
}

//: float_spacing
// NumPy steps away from 0, except in float16 (whose 1 is 0x3c00), where it steps upwards.
template <class S, class T>
__device__ T float_spacing(T x) {
    const bool upwards = x >= 0 || u64(bit_cast<Bits<S>>(S(T(1)))) == 0x3c00;
    return is_inf(x) ? not_a_number<T>() : step_towards<S>(x, upwards ? infinity<T>() : -infinity<T>()) - x;
}

//: binary_exponent
template <class T>
__device__ int binary_exponent(T x) {
    int exponent = 0;
    if (is_finite(x)) frexp(x, &exponent);
    return exponent;
}

//: narrowed
template <class T, int N>
__device__ Pack<T, N> narrowed(const Pack<float, N>& values) {
    if constexpr (sizeof(T) == 2 && N > 1) {
        Pack<u32, N / 2> pairs;
        #pragma unroll
        for (int n = 0; n < N / 2; ++n) pairs[n] = rounded_pair(values[2 * n], values[2 * n + 1], T());
        return bit_cast<Pack<T, N>>(pairs);
    } else if constexpr (N > 1 && Format<T>::FRACTION == 3) {
        return bit_cast<Pack<T, N>>(floats_to_e4m3(values));
    } else {
        Pack<T, N> results;
        #pragma unroll
        for (int lane = 0; lane < N; ++lane) results[lane] = T(values[lane]);
        return results;
    }
}
