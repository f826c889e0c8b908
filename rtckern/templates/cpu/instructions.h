// Stand-ins for the GPU's instructions and intrinsics.

//: prefetch_line prefetch_sector
inline void prefetch_line(const void*) {}
inline void prefetch_sector(const void*) {}

//: byte_of
inline u8 byte_of(u32 word, int n) { return word >> 8 * n; }

//: f16_to_float
inline float f16_to_float(u16 bits) {
    const u32 size = u32(bits & 0x7fff) << 13;
    const float x = size >= 0x7c00 << 13 ? bit_cast<float>(size | 0x7f800000) : bit_cast<float>(size) * 0x1p112f;
    return bits & 0x8000 ? -x : x;
}

//: float_to_f16
inline u16 float_to_f16(float x) { return narrow_bits<16, 10, 15, 0x7c00, 0x7e00>(x); }

//: float_to_bf16
inline u16 float_to_bf16(float x) { return round_to_bf16(x); }

//: rounded_pair
template <class T> u32 rounded_pair(float low, float high, T) { return T(low).bits | u32(T(high).bits) << 16; }

//: float_to_e4m3
inline u8 float_to_e4m3(float x) { return narrow_bits<8, 3, 7, 0x7f, 0x7f>(x); }

//: floats_to_e4m3
template <int N>
Pack<u8, N> floats_to_e4m3(const Pack<float, N>& values) {
    Pack<u8, N> bytes;
    for (int lane = 0; lane < N; ++lane) bytes[lane] = float_to_e4m3(values[lane]);
    return bytes;
}

//: float_to_e5m2
inline u8 float_to_e5m2(float x) { return narrow_bits<8, 2, 15, 0x7c, 0x7e>(x); }

//: to_integer
template <class I, class T> I to_integer(T x) { return saturate<I>(x); }

//: to_float32
// In vectorised code, GCC 12 would turn double(float(x)) into x.
inline float to_float32(double x) {
    volatile float result = float(x);
    return result;
}

//: flip_sign_bit
template <class U> U flip_sign_bit(U x) { return x ^ U(1) << (8 * sizeof(U) - 1); }

//: max_with_nan
inline float max_with_nan(float a, float b) { return a > b || a != a ? a : b; }

//: min_with_nan
inline float min_with_nan(float a, float b) { return a < b || a != a ? a : b; }

//: approximate_exp2
inline float approximate_exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }

//: approximate_log2
inline float approximate_log2(float x) { return __builtin_log2f(x); }

//: rough_reciprocal
// To 20 bits, as on a GPU.
inline double rough_reciprocal(double x) { return bit_cast<double>(bit_cast<u64>(1 / x) >> 32 << 32); }

//: approximate_reciprocal
inline float approximate_reciprocal(float x) { return 1 / x; }

//: reciprocal_of_ordinary
inline float reciprocal_of_ordinary(float x) { return 1 / x; }

//: approximate_sqrt
inline float approximate_sqrt(float x) { return __builtin_sqrtf(x); }

//: __umulhi
inline u32 __umulhi(u32 a, u32 b) { return u64(a) * b >> 32; }

//: __umul64hi
inline u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

//: __funnelshift_r
inline u32 __funnelshift_r(u32 low, u32 high, u32 shift) { return (u64(high) << 32 | low) >> shift % 32; }

//: __byte_perm
inline u32 __byte_perm(u32 low, u32 high, u32 choices) {
    u32 word = 0;
    for (int n = 0; n < 4; ++n) word |= u32(u8((u64(high) << 32 | low) >> 8 * (choices >> 4 * n & 7))) << 8 * n;
    return word;
}

//: __popc __popcll __clz __clzll
inline int __popc(u32 x) { return __builtin_popcount(x); }
inline int __popcll(u64 x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(i64 x) { return x ? __builtin_clzll(x) : 64; }

//: __float_as_int __float_as_uint __int_as_float __uint_as_float
inline int __float_as_int(float x) { return bit_cast<int>(x); }
inline u32 __float_as_uint(float x) { return bit_cast<u32>(x); }
inline float __int_as_float(int bits) { return bit_cast<float>(bits); }
inline float __uint_as_float(u32 bits) { return bit_cast<float>(bits); }

//: __expf __logf __sinf __cosf __powf __fdividef __saturatef
#define __expf __builtin_expf
#define __logf __builtin_logf
#define __sinf __builtin_sinf
#define __cosf __builtin_cosf
#define __powf __builtin_powf
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

//: __log2f __log10f __exp10f __tanf __fsqrt_rn __frsqrt_rn __frcp_rn
inline float __log2f(float x) { return __builtin_log2f(x); }
inline float __log10f(float x) { return __builtin_log10f(x); }
inline float __exp10f(float x) { return __builtin_powf(10, x); }
inline float __tanf(float x) { return __builtin_tanf(x); }
inline float __fsqrt_rn(float x) { return __builtin_sqrtf(x); }
inline float __frsqrt_rn(float x) { return 1 / __builtin_sqrt(x); }
inline float __frcp_rn(float x) { return 1 / x; }

//: __fadd_rn __fsub_rn __fmul_rn __fdiv_rn __fmaf_rn
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

//: min max
template <class A, class B> auto min(A a, B b) { return a < b || b != b ? a + B(0) : b + A(0); }
template <class A, class B> auto max(A a, B b) { return a > b || b != b ? a + B(0) : b + A(0); }

//: abs
template <class T> T abs(T x) { return x > 0 ? x : T(0) - x; }

//: isnan isinf isfinite signbit
template <class T> bool isnan(T x) { return x != x; }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

//: atomicAdd
template <class T>
void atomicAdd(T* to, T value) {
    T seen, sum;
    __atomic_load(to, &seen, __ATOMIC_RELAXED);
    do sum = seen + value;
    while (!__atomic_compare_exchange(to, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

//: atomicCAS
inline u32 atomicCAS(u32* to, u32 expected, u32 value) { return __sync_val_compare_and_swap(to, expected, value); }

//: atomicMax
template <class T>
void atomicMax(T* to, T value) {
    T seen = __atomic_load_n(to, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(to, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

//: load_anywhere
// Given a choice, GCC 12 takes the one branch's alignment for the other's too.
template <int N, class T> Pack<T, N> load_anywhere(const T* at, int step) { return gather<N>(at, step); }

//: load_ragged
template <int N, class T>
Held<T, N> load_ragged(const T* from) {
    Held<T, N> vector;
    vector.hold(load_anywhere<N>(from, 1));
    return vector;
}

//: read_stop_flag
inline bool read_stop_flag(const volatile u32& flag) { return flag; }
