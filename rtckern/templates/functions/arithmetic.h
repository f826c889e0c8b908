// Division, powers and the like, with NumPy's answers at the edges.

//: signed_floor_divide
template <class T>
__device__ T signed_floor_divide(T a, T b) {
    if (b == 0) return 0;
    if (b == -1) return T(0ull - a);  // the least integer wraps, where a CPU would trap
    const T quotient = a / b;
    return quotient - (quotient * b != a && (a < 0) != (b < 0));
}

//: signed_mod
template <class T>
__device__ T signed_mod(T a, T b) {
    if (b == 0 || b == -1) return 0;
    const T rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

//: float_mod
template <class T>
__device__ T float_mod(T a, T b) {
    const T rest = fmod(a, b);
    return rest == 0 ? copysign(T(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

//: float_floor_divide
// From the exact remainder, since a / b may round up to a whole number: 1 // 0.1 is 9.
template <class T>
__device__ T float_floor_divide(T a, T b) {
    if (b == 0) return a / b;
    const T rest = fmod(a, b);
    const T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return copysign(T(0), a / b);
    const T whole = floor(quotient);
    return quotient - whole > T(0.5) ? whole + 1 : whole;
}

//: divide_hopefully divide_by_shared
// a / b, correctly rounded, from a reciprocal that a row shares (Brisebarre, Muller and Raina, 2004).
// That holds while nothing overflows or underflows; the rest has to go the long way.
template <class T>
__device__ __forceinline__ T divide_hopefully(T a, T b, bool& is_in_doubt) {
    constexpr T MOST = by_type<T>(0x1p30, 0x1p300), LEAST = 1 / MOST;
    const T reciprocal = 1 / b * (fabs(b) > LEAST && fabs(b) < MOST ? 1 : not_a_number<T>());
    const T near = a * reciprocal;
    const float size = fabs(leading_bits(near));
    is_in_doubt |= !((size < leading_bits(MOST * MOST)) & ((size > leading_bits(LEAST * LEAST)) | (a == 0)));
    return copysign(fma(fma(-b, near, a), reciprocal, near), near);
}

template <class T>
__device__ __forceinline__ T divide_by_shared(T a, T b) {
    bool is_in_doubt = false;
    const T quotient = divide_hopefully(a, b, is_in_doubt);
    return is_in_doubt ? divide_rarely(a, b) : quotient;
}

//: divide_unless_tiny
// The same without a branch, so a quotient under 2 ** -100 may be an ULP off. All that depends on b
// alone is shared: a power of two brings it into [0.5, 1), or as near as can be.
__device__ __forceinline__ float divide_unless_tiny(float a, float b) {
    const float scale = bit_cast<float>(max(0x7e800000 - (bit_cast<i32>(b) & 0x7f800000), 0x00800000));
    return corrected_quotient(a * scale, b * scale, reciprocal_of_ordinary(b * scale));
}

//: corrected_quotient
__device__ __forceinline__ float corrected_quotient(float a, float b, float reciprocal) {
    const float near = a * reciprocal, corrected = fma(fma(-b, near, a), reciprocal, near);
    return fabs(corrected) > 0 ? corrected : near;  // which keeps infinities, and the sign of 0
}

//: leading_bits
// Read as floats, they keep the order of doubles of ordinary size, and are quicker to compare.
__device__ inline float leading_bits(float x) { return x; }
__device__ inline float leading_bits(double x) { return bit_cast<float>(u32(bit_cast<u64>(x) >> 32)); }

//: divide_rarely
template <class T> __device__ __noinline__ T divide_rarely(T a, T b) { return a / b; }

//: wrapping_power
template <class U>
__device__ U wrapping_power(U base, U exponent) {
    U result = 1;
    for (; exponent; exponent >>= 1, base *= base) {
        if (exponent & 1) result *= base;
    }
    return result;
}

//: signed_power
template <class T>
__device__ T signed_power(T a, T b) {
    if (b < 0) return a == 1 || a == -1 ? T(b & 1 ? a : 1) : T(0);
    return sizeof(T) == 8 ? T(wrapping_power<u64>(a, b)) : T(wrapping_power<u32>(a, b));
}

//: has_short_cut short_power
// The usual exponents take short cuts, which are all that is left when b is a constant.
template <class T> __device__ bool has_short_cut(T b) { return b == 2 || b == 1 || b == 3 || b == -1 || b == T(0.5); }
template <class T>
__device__ T short_power(T a, T b) {
    if (b == 2) return a * a;
    if (b == 1) return a;
    if (b == 3) return a * a * a;
    return b == -1 ? 1 / a : is_inf(a) ? fabs(a) : fabs(sqrt(a));
}

//: float_power
template <class T> __device__ T float_power(T a, T b) { return has_short_cut(b) ? short_power(a, b) : pow(a, b); }

//: half_power
// As for `pow`, -0 counts as 0 and -infinity as infinity. The cube is corrected for its root's error.
template <class T>
__device__ T half_power(T a, T b) {
    const T x = a == -infinity<T>() ? -a : a + 0;
    if (b > 0) return x * sqrt(x);
    const T root = rsqrt(x), excess = fma(-x * root, root, T(1)), cube = root * root * root;
    if (b > -1) return root;
    const T corrected = fma(cube, T(1.5) * excess, cube);
    return corrected == corrected ? corrected : cube;
}

//: magnitude
template <class U, class T> __device__ U magnitude(T x) { return x > 0 ? U(x) : U(0) - U(x); }

//: euclid
template <class U>
__device__ U euclid(U a, U b) {
    while (b != 0) {
        const U rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

//: common_multiple
template <class U> __device__ U common_multiple(U a, U b) { return a == 0 ? 0 : a / euclid(a, b) * b; }

//: scale_by_two
template <class T> __device__ T scale_by_two(T a, i64 b) { return ldexp(a, int(b < -9999 ? -9999 : b > 9999 ? 9999 : b)); }

//: log_add_exp
template <class T>
__device__ T log_add_exp(T a, T b) {
    return a == b ? a + T(LN2) : fmax(a, b) + log1p(exp(-fabs(a - b)));  // equal infinities have no difference
}

//: log_add_exp2
template <class T>
__device__ T log_add_exp2(T a, T b) {
    return a == b ? a + 1 : fmax(a, b) + log1p(exp2(-fabs(a - b))) * T(1 / LN2);
}
