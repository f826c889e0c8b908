// Memory at indices that a body has computed.

//: is_run
// Whether a vector's lanes are adjacent. They are not where one element fills it.
template <int N> __device__ bool is_run(const Pack<i64, N>& offsets) { return u32(offsets[N - 1]) - u32(offsets[0]) == N - 1; }

//: Table
// Gives an element for each lane. Where all N have the same computed index, it loads them at once.
template <class T, int N>
struct Table {
    Pack<T, N> lanes;
    __device__ __forceinline__ T next(int lane, const T* at, bool is_whole) {
        if (N == 1) return *at;
        if (lane == 0) lanes = load_anywhere<N>(at, is_whole);
        return lanes[lane];
    }
};

//: add_atomically
template <class T>
__device__ void add_atomically(T* to, T value) {
    if constexpr (sizeof(T) == 8 && T(0.5) == T(0)) atomicAdd((u64*)to, u64(value));
    else atomicAdd(to, value);
}

//: add_parts_atomically
template <class T>
__device__ void add_parts_atomically(T* to, T value) {
    atomicAdd(&to->re, value.re);
    atomicAdd(&to->im, value.im);
}
