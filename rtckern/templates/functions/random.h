// The random stream. A seed's numbers are a stored format: they must never change.

//: philox
// Philox4x32-10.
__device__ inline Pack<u32, 4> philox(u64 seed, u64 counter, u32 draw) {
    Pack<u32, 4> c = {{u32(counter), u32(counter >> 32), draw, 0}};
    u32 k0 = u32(seed), k1 = u32(seed >> 32);
    #pragma unroll
    for (int n = 0; n < 10; ++n, k0 += 0x9e3779b9, k1 += 0xbb67ae85) {
        const u64 p = u64(0xd2511f53u) * c[0], q = u64(0xcd9e8d57u) * c[2];
        c = {{u32(q >> 32) ^ c[1] ^ k0, u32(q), u32(p >> 32) ^ c[3] ^ k1, u32(p)}};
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

    __device__ __forceinline__ T next(int lane, u64 seed, u64 position) {
        if (lane % RUN == 0) prepare(seed, position / COUNT, u32(position) % COUNT);
        return ready[lane % RUN];
    }

    __device__ __forceinline__ void prepare(u64 seed, u64 counter, u32 phase) {
        #pragma unroll
        for (int n = 0; n < COUNTERS; ++n) put(n, RUN == 1 ? rarely(seed, counter) : numbers(seed, counter + n));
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

    static __device__ __forceinline__ Pack<T, COUNT> numbers(u64 seed, u64 counter) {
        Pack<T, COUNT> values;
        uniforms(philox(seed, counter, DRAW), values);
        Shape::apply(values);
        return values;
    }

    // One copy serves all the uncommon cases, which keeps the kernel quick to compile.
    static __device__ __noinline__ Pack<T, COUNT> rarely(u64 seed, u64 counter) { return numbers(seed, counter); }
};

//: Uniform
struct Flat {
    template <class T, int N> static __device__ void apply(Pack<T, N>&) {}
};
template <class T, int DRAW, int RUN> using Uniform = Stream<T, DRAW, RUN, Flat>;

//: Normal
struct BoxMuller {
    template <class T, int N>
    static __device__ void apply(Pack<T, N>& values) {
        #pragma unroll
        for (int n = 0; n < N; n += 2) {
            const T radius = sqrt(-2 * log(1 - values[n]));
            T sine, cosine;
            sincospi(2 * values[n + 1], &sine, &cosine);
            values[n] = radius * cosine, values[n + 1] = radius * sine;
        }
    }
};
template <class T, int DRAW, int RUN> using Normal = Stream<T, DRAW, RUN, BoxMuller>;
