// The random stream. A seed's numbers are a stored format: they must never change.

//: Keys keys_of
// Philox's key for each round. For a seed on the host they come ready, and cost a kernel nothing.
struct alignas(8) Keys { u32 words[20]; };
__device__ __forceinline__ Keys keys_of(u64 seed) {
    Keys keys;
    #pragma unroll
    for (u32 n = 0; n < 10; ++n) keys.words[2 * n] = u32(seed) + n * 0x9e3779b9, keys.words[2 * n + 1] = u32(seed >> 32) + n * 0xbb67ae85;
    return keys;
}

//: philox
// Philox4x32-10.
__device__ __forceinline__ Pack<u32, 4> philox(const Keys& keys, u64 counter, u32 draw, u32 turn) {
    Pack<u32, 4> c = {{u32(counter), u32(counter >> 32), draw, turn}};
    #pragma unroll
    for (int n = 0; n < 10; ++n) {
        const u64 p = u64(0xd2511f53u) * c[0], q = u64(0xcd9e8d57u) * c[2];
        c = {{u32(q >> 32) ^ c[1] ^ keys.words[2 * n], u32(q), u32(p >> 32) ^ c[3] ^ keys.words[2 * n + 1], u32(p)}};
    }
    return c;
}

//: uniforms
__device__ inline void uniforms(Pack<u32, 4> words, Pack<float, 4>& to) {
    #pragma unroll
    for (int n = 0; n < 4; ++n) to[n] = float(words[n] >> 8) * 0x1p-24f;
}
template <class T>
__device__ void uniforms(Pack<u32, 4> words, Pack<T, 2>& to) {
    #pragma unroll
    for (int n = 0; n < 2; ++n) to[n] = T(u64(words[2 * n]) << 21 | words[2 * n + 1] >> 11) * T(0x1p-53);
}

//: Stream
// One counter gives several numbers, so they are made for RUN lanes at once: a run has adjacent
// positions, one seed and one offset.
template <class T, int DRAW, int RUN, class Shape>
struct Stream {
    enum { COUNT = 16 / sizeof(T), COUNTERS = (RUN + COUNT - 1) / COUNT };
    T ready[(COUNTERS + 1) * COUNT];

    __device__ __forceinline__ T next(int lane, const Keys& keys, u64 position) {
        if (lane % RUN == 0) prepare(keys, position / COUNT, u32(position) % COUNT);
        return ready[lane % RUN];
    }

    __device__ __forceinline__ void prepare(const Keys& keys, u64 counter, u32 phase) {
        const u64 seed = u64(keys.words[1]) << 32 | keys.words[0];
        #pragma unroll
        for (int n = 0; n < COUNTERS; ++n) put(n, RUN == 1 ? rarely(seed, counter) : numbers(keys, counter + n));
        if (phase == 0) return;
        put(COUNTERS, phase + RUN > COUNTERS * COUNT ? rarely(seed, counter + COUNTERS) : Pack<T, COUNT>{});
        #pragma unroll
        for (int step = 1; step < COUNT; step *= 2) {
            #pragma unroll
            for (int n = 0; n + step < (COUNTERS + 1) * COUNT; ++n) ready[n] = phase & step ? ready[n + step] : ready[n];
        }
    }

    __device__ __forceinline__ void put(int block, Pack<T, COUNT> values) {
        #pragma unroll
        for (int n = 0; n < COUNT; ++n) ready[block * COUNT + n] = values[n];
    }

    static __device__ __forceinline__ Pack<T, COUNT> numbers(const Keys& keys, u64 counter, u32 turn = 0) {
        Pack<T, COUNT> values;
        uniforms(philox(keys, counter, DRAW, turn), values);
        Shape::apply(values);
        return values;
    }

    // One copy serves all the uncommon cases, which keeps the kernel quick to compile.
    static __device__ __noinline__ Pack<T, COUNT> rarely(u64 seed, u64 counter) { return numbers(keys_of(seed), counter); }
};

//: Sequence
// In a loop, one counter gives a position the numbers for several steps. They are kept if the seed
// and the position are STEADY.
template <class Numbers, bool STEADY, int>
struct Sequence {
    decltype(Numbers::numbers(Keys(), 0)) ready;

    __device__ __forceinline__ auto next(const Keys& keys, u64 position, u32 step) {
        if (!STEADY || step % Numbers::COUNT == 0) ready = Numbers::numbers(keys, position, 1 + step / Numbers::COUNT);
        auto number = ready[0];
        #pragma unroll
        for (int n = 1; n < Numbers::COUNT; ++n) {
            if (STEADY) ready[n - 1] = ready[n];
            else number = step % Numbers::COUNT == n ? ready[n] : number;
        }
        return number;
    }
};

//: Uniform
struct Flat {
    template <class T, int N> static __device__ void apply(Pack<T, N>&) {}
};
template <class T, int DRAW, int RUN> using Uniform = Stream<T, DRAW, RUN, Flat>;

//: Normal
struct BoxMuller {
    template <class T>
    static __device__ void apply(Pack<T, 2>& values) {
        const T radius = sqrt(-2 * log(1 - values[0]));
        sincospi(2 * values[1], &values[1], &values[0]);
        values[0] *= radius, values[1] *= radius;
    }

    // The library's functions spend most of their time on arguments that cannot occur here.
    static __device__ void apply(Pack<float, 4>& values) {
        #pragma unroll
        for (int n = 0; n < 4; n += 2) {
            const float radius = approximate_sqrt(-2 * logarithm(1 - values[n]));
            const float shifted = fma(values[n + 1], 4.0f, 0x1p23f), rest = fma(values[n + 1], 4.0f, 0x1p23f - shifted);
            const u32 quarters = bit_cast<u32>(shifted);  // of a turn; `rest` is within half of one
            const float sine = rest * polynomial(rest * rest, 1.57079633, -0.645964098, 0.0796926262, -0.00468175414, 0.000160441185);
            const float cosine = polynomial(rest * rest, 1, -1.23370055, 0.253669508, -0.0208634808, 0.000919260275);
            const float x = quarters & 1 ? -sine : cosine, y = quarters & 1 ? cosine : sine;
            const float signed_radius = quarters & 2 ? -radius : radius;
            values[n] = signed_radius * x, values[n + 1] = signed_radius * y;
        }
    }

    // Of a normal float: its exponent, and a Chebyshev fit for the rest, in [2/3, 4/3).
    static __device__ float logarithm(float x) {
        const int exponent = (bit_cast<int>(x) - 0x3f2aaaab) & 0xff800000;
        const float f = bit_cast<float>(bit_cast<int>(x) - exponent) - 1;
        const float fit = polynomial(f, -0.5, 0.333332726, -0.249999442, 0.20007234, -0.166733163,
            0.140558125, -0.122887204, 0.137483103, -0.124222068);
        return fma(float(exponent), float(LN2 / 0x1p23), fma(fit * f, f, f));
    }
};
template <class T, int DRAW, int RUN> using Normal = Stream<T, DRAW, RUN, BoxMuller>;
