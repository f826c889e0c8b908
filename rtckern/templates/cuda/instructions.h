// Single instructions, as inline PTX: CUDA's headers for them are slow to compile, or absent.

//: prefetch_line
__device__ inline void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" :: "l"(address)); }

//: prefetch_sector
__device__ inline void prefetch_sector(const void* address) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], 16;" :: "l"(u64(address) / 16 * 16));
#else
    prefetch_line(address);
#endif
}

//: byte_of
__device__ inline u8 byte_of(u32 word, int n) {
    asm("dp4a.u32.u32 %0, %0, %1, 0;" : "+r"(word) : "r"(1u << 8 * n));
    __builtin_assume(word < 256);
    return word;
}

//: f16_to_float
__device__ inline float f16_to_float(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

//: float_to_f16
__device__ inline u16 float_to_f16(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

//: float_to_bf16
__device__ inline u16 float_to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
    u32 pair;  // the paired form runs at four times the rate of the single one
    asm("cvt.rn.bf16x2.f32 %0, 0f00000000, %1;" : "=r"(pair) : "f"(x));
    return pair;
#else
    return round_to_bf16(x);
#endif
}

//: rounded_pair
__device__ inline u32 rounded_pair(float low, float high, f16) {
    u32 pair = float_to_f16(low) | u32(float_to_f16(high)) << 16;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
    return pair;
}

__device__ inline u32 rounded_pair(float low, float high, bf16) {
    u32 pair = float_to_bf16(low) | u32(float_to_bf16(high)) << 16;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
    return pair;
}

//: float_to_e4m3
__device__ inline u8 float_to_e4m3(float x) {
#if __CUDA_ARCH__ >= 890
    u16 pair;  // the instruction saturates, one step below NaN
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
    return pair + (fabs(x) > 464);
#else
    return narrow_bits<8, 3, 7, 0x7f, 0x7f>(x);
#endif
}

//: floats_to_e4m3
// In pairs, with one test for all of whether any overflows.
template <int N>
__device__ Pack<u16, N / 2> floats_to_e4m3(const Pack<float, N>& values) {
    Pack<u16, N / 2> pairs;
#if __CUDA_ARCH__ >= 890
    float largest = 0;
    #pragma unroll
    for (int n = 0; n < N / 2; ++n) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[n]) : "f"(values[2 * n + 1]), "f"(values[2 * n]));
        largest = fmax(fmax(largest, fabs(values[2 * n])), fabs(values[2 * n + 1]));
    }
    if (largest <= 464) return pairs;
    asm volatile("");  // stays a branch
    #pragma unroll
    for (int n = 0; n < N / 2; ++n) pairs[n] += (fabs(values[2 * n]) > 464) + (fabs(values[2 * n + 1]) > 464) * 256;
#else
    #pragma unroll
    for (int n = 0; n < N / 2; ++n) pairs[n] = float_to_e4m3(values[2 * n]) | float_to_e4m3(values[2 * n + 1]) << 8;
#endif
    return pairs;
}

//: float_to_e5m2
__device__ inline u8 float_to_e5m2(float x) {
#if __CUDA_ARCH__ >= 890
    u16 pair;  // the instruction saturates, one step below infinity
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
    return pair + (fabs(x) >= 61440);
#else
    return narrow_bits<8, 2, 15, 0x7c, 0x7e>(x);
#endif
}

//: to_integer
// From a float to at most 32 bits, the instruction itself saturates and turns NaN into 0.
template <class I, class T>
__device__ I to_integer(T x) {
    if constexpr (sizeof(T) == 8 || sizeof(I) == 8) {
        return saturate<I>(x);
    } else {
        constexpr int KIND = I(-1) < I(1) ? -int(sizeof(I)) : sizeof(I);
        u32 whole;
        if constexpr (KIND == -4) asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(whole) : "f"(x));
        if constexpr (KIND == -2) asm("cvt.rzi.s16.f32 %0, %1;" : "=r"(whole) : "f"(x));
        if constexpr (KIND == -1) asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(whole) : "f"(x));
        if constexpr (KIND == 1) asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(whole) : "f"(x));
        if constexpr (KIND == 2) asm("cvt.rzi.u16.f32 %0, %1;" : "=r"(whole) : "f"(x));
        if constexpr (KIND == 4) asm("cvt.rzi.u32.f32 %0, %1;" : "=r"(whole) : "f"(x));
        return I(whole);
    }
}

//: to_float32
__device__ inline float to_float32(double x) { return float(x); }

//: flip_sign_bit
// In assembly, so that the compiler cannot see through it.
__device__ inline u32 flip_sign_bit(u32 x) {
    asm("xor.b32 %0, %0, 0x80000000;" : "+r"(x));
    return x;
}
__device__ inline u64 flip_sign_bit(u64 x) {
    asm("xor.b64 %0, %0, 0x8000000000000000;" : "+l"(x));
    return x;
}

//: max_with_nan
__device__ inline float max_with_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

//: min_with_nan
__device__ inline float min_with_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b || a != a ? a : b;
#endif
}

//: approximate_exp2
__device__ inline float approximate_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

//: approximate_log2
__device__ inline float approximate_log2(float x) {
    asm("lg2.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

//: rough_reciprocal
// To about 20 bits.
__device__ inline double rough_reciprocal(double x) {
    asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
    return x;
}

//: approximate_reciprocal
__device__ inline float approximate_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

//: reciprocal_of_ordinary
// The bits of 1 / x, without its branch for numbers near the ends of the range.
__device__ inline float reciprocal_of_ordinary(float x) {
    const float rough = approximate_reciprocal(x), refined = fma(fma(-x, rough, 1.0f), rough, rough);
    return refined == refined ? refined : rough;
}

//: approximate_sqrt
__device__ inline float approximate_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

//: load_ragged
// A vector that is aligned, unless it was pulled into its row.
template <int N, class T>
__device__ __forceinline__ Held<T, N> load_ragged(const T* from) {
    Held<T, N> vector;
    if (u64(from) % alignof(Pack<T, N>) == 0) vector = *(const Held<T, N>*)from;
    else vector.hold(gather<N>(from, 1));
    return vector;
}

//: load_anywhere
// With a step of 0 or 1; in one access where it can.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_anywhere(const T* at, int step) {
    return step && u64(at) % alignof(Pack<T, N>) == 0 ? load<N>(at) : gather<N>(at, step);
}

//: read_stop_flag
// Reads of the host's memory take a microsecond each, one after another. So while the flag is clear,
// only one thread reads it in each millisecond. Once it has been seen set, all read it for themselves.
__device__ u32 stop_flag_tick, stop_flag_was_set;
__device__ inline bool read_stop_flag(const volatile u32& flag) {
    const bool is_expected = *(volatile u32*)&stop_flag_was_set;
    if (!is_expected) {
        u32 tick;
        asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(tick));
        tick >>= 20;
        if (tick == *(volatile u32*)&stop_flag_tick || tick == atomicExch(&stop_flag_tick, tick)) return false;
    }
    const bool is_set = flag;
    if (is_set != is_expected) *(volatile u32*)&stop_flag_was_set = is_set;
    return is_set;
}
