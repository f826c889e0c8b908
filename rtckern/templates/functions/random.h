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
// One counter gives several numbers. They queue here for the lanes that follow; where positions
// are adjacent, the compiler can tell, and the test for it costs nothing.
template <class T, int DRAW, class Shape>
struct Stream {
    enum { COUNT = 16 / sizeof(T) };
    Pack<T, COUNT> queue = {};
    u64 last_seed = 0, last_position = 0;
    bool has_begun = false;

    __device__ __forceinline__ T next(u64 seed, u64 position) {
        const bool follows = has_begun && seed == last_seed && position == last_position + 1;
        const u32 phase = u32(position) % COUNT;
        has_begun = true, last_seed = seed, last_position = position;
        if (follows && phase != 0) {
            skip<1>();
        } else {
            queue = numbers(seed, position / COUNT);
            if (!follows && phase & 1) skip<1>();
            if (!follows && phase & 2) skip<2>();
        }
        return queue[0];
    }

    // One copy serves every lane, which keeps the kernel short and quick to compile.
    static __device__ __noinline__ Pack<T, COUNT> numbers(u64 seed, u64 counter) {
        Pack<T, COUNT> fresh;
        uniforms(philox(seed, counter, DRAW), fresh);
        Shape::apply(fresh);
        return fresh;
    }

    template <int STEPS>
    __device__ void skip() {
        #pragma unroll
        for (int n = 0; n + STEPS < COUNT; ++n) queue[n] = queue[n + STEPS];
    }
};

//: Uniform
struct Flat {
    template <class T, int N> static __device__ void apply(Pack<T, N>&) {}
};
template <class T, int DRAW> using Uniform = Stream<T, DRAW, Flat>;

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
template <class T, int DRAW> using Normal = Stream<T, DRAW, BoxMuller>;
