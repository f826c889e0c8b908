// Memory at indices that a body has computed.

//: is_run
// Whether a vector's lanes are adjacent. They are not where one element fills it.
template <int N> __device__ bool is_run(const Pack<i64, N>& offsets) { return u32(offsets[N - 1]) - u32(offsets[0]) == N - 1; }

//: Table
// Gives an element for each lane. Where all N have the same computed index, it loads them at once.
template <class T, int N, bool IS_ALIGNED = false>
struct Table {
    Pack<T, N> lanes;
    __device__ __forceinline__ T next(int lane, const T* at, bool is_whole) {
        if (N == 1) return *at;
        if (lane > 0) return lanes[lane];
        // Without a branch, the loads of several look-ups can be on their way together.
        if constexpr (IS_ALIGNED && sizeof(T) < 4 && sizeof(T) * N >= 4) lanes = load_words<N>(at).lanes();
        else if constexpr (IS_ALIGNED) lanes = load<N>(at);
        else lanes = load_anywhere<N>(at, is_whole);
        return lanes[lane];
    }
};

//: add_atomically
template <class T>
__device__ void add_atomically(T* to, T value) {
    if constexpr (sizeof(T) == 8 && T(0.5) == T(0)) atomicAdd((u64*)to, u64(value));
    else atomicAdd(to, value);
}

// A GPU's own addition flushes subnormals, which shows only if the value is tiny too.
__device__ inline void add_atomically(float* to, float value) {
    if (!(fabs(value) < 0x1p-100f)) {
        atomicAdd(to, value);
        return;
    }
    for (u32 seen = *(volatile u32*)to;;) {
        const u32 expected = seen, sum = bit_cast<u32>(bit_cast<float>(seen) + value);
        if (sum == expected || (seen = atomicCAS((u32*)to, expected, sum)) == expected) return;
    }
}

//: add_parts_atomically
template <class T>
__device__ void add_parts_atomically(T* to, T value) {
    add_atomically(&to->re, value.re);
    add_atomically(&to->im, value.im);
}
