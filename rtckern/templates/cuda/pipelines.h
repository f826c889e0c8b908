// On a GPU a tile's points are shared among the threads of a warp, or of a block.

//: IS_TILE_SHARED own_lane wait_for_tile memory_of_tile
constexpr bool IS_TILE_SHARED = true;
__device__ __forceinline__ int own_lane() { return threadIdx.x % 32; }
__device__ __forceinline__ void wait_for_tile() { __syncthreads(); }
__device__ __forceinline__ u8* memory_of_tile() { return memory_on_chip(); }

//: OwnMemory
// A thread's array in shared memory. The threads' elements take turns, so that no banks clash.
template <class T, int COUNT, int THREADS>
struct OwnMemory {
    T* const first;
    __device__ __forceinline__ OwnMemory(int shared_offset) : first((T*)(memory_of_tile() + shared_offset) + threadIdx.x) {}
    __device__ __forceinline__ T& operator[](int n) { return first[n * THREADS]; }
};

//: from_lane
// The value of the thread that is so many lanes further on, or its own if there is none.
template <class T>
__device__ __forceinline__ T from_lane(T value, int lanes) {
    u32 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
    #pragma unroll
    for (u32& word : words) word = lanes < 0 ? __shfl_up_sync(~0u, word, -lanes) : __shfl_down_sync(~0u, word, lanes);
    memcpy(&value, words, sizeof(T));
    return value;
}

//: store_in_turns
// A warp's row passes through shared memory, so that neighbouring threads store neighbouring elements.
template <int THREADS, class T, int N>
__device__ __forceinline__ void store_in_turns(T* row, const Pack<T, N>& pack, Part part, Part left_out, Index step) {
    __shared__ __align__(16) u8 memory[THREADS * sizeof(pack)];
    const T* const of_warp = (const T*)memory + threadIdx.x / 32 * 32 * N;
    __syncwarp();
    ((Pack<T, N>*)memory)[threadIdx.x] = pack;
    __syncwarp();
    #pragma unroll
    for (int turn = 0; turn < N; ++turn) {
        const int column = turn * 32 + own_lane(), n = column - own_lane() * N;
        if (part.has(n) & !left_out.has(n)) row[(part.index + n) * step] = of_warp[column];
    }
}

//: add_row store_total
template <class Total, class Plane, class Combine>
__device__ __forceinline__ void add_row(Total& total, Plane& plane, int y, Part columns, Combine combine) {
    #pragma unroll
    for (int x = 0; x < Plane::WIDTH; ++x) {
        if (columns.has(x)) total = combine(total, Total(plane(y, x)));
    }
}

template <int WARPS, class T, class Total, class Combine>
__device__ __forceinline__ void store_total(T* to, Total total, Total, int warp, Combine combine) {
    #pragma unroll
    for (int lanes = 16; lanes; lanes /= 2) total = combine(total, from_lane(total, lanes));
    if (!own_lane()) to[warp] = T(total);
}

//: warp_of
// The shuffle tells the compiler that the number is the same in all of a warp.
__device__ __forceinline__ int warp_of(int thread) { return __shfl_sync(~0u, thread / 32, 0); }

//: as_one
// The compiler would widen each term of a 32-bit offset, and add them up in 64 bits.
__device__ __forceinline__ Index as_one(Index offset) {
    if constexpr (sizeof(Index) == 4) asm("" : "+r"((int&)offset));
    return offset;
}
