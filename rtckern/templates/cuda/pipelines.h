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

//: shuffled
template <class T, class Shuffle>
__device__ __forceinline__ T shuffled(T value, Shuffle shuffle) {
    u32 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
    #pragma unroll
    for (u32& word : words) word = shuffle(word);
    memcpy(&value, words, sizeof(T));
    return value;
}

//: from_lane
// The value of the thread that is so many lanes further on, or its own if there is none.
template <class T>
__device__ __forceinline__ T from_lane(T value, int lanes) {
    return shuffled(value, [&](u32 word) { return lanes < 0 ? __shfl_up_sync(~0u, word, -lanes) : __shfl_down_sync(~0u, word, lanes); });
}

//: from_ring
// The point that lies `x` after a thread's first, on a ring of which each thread has N points.
template <int N, class T>
__device__ __forceinline__ T from_ring(const T* points, int x, Index ring) {
    const int n = (x % N + N) % N, lane = wrapped(own_lane() + (x - n) / N, ring / N);
    return shuffled(points[n], [&](u32 word) { return __shfl_sync(~0u, word, lane); });
}

//: in_turns
template <int BYTES>
__device__ __forceinline__ u8* staging_memory() {
    __shared__ __align__(16) u8 memory[BYTES];
    return memory;
}

// A warp's pieces pass through shared memory, so that neighbouring threads store neighbouring ones.
// Each comes with its number, counted from the thread's own first.
template <int THREADS, class Piece, int COUNT, class Store>
__device__ __forceinline__ void in_turns(const Pack<Piece, COUNT>& pieces, Store store_one) {
    if constexpr (COUNT == 1) {
        store_one(pieces[0], 0);
    } else {
        u8* const memory = staging_memory<THREADS * sizeof(pieces)>();
        const Piece* const of_warp = (const Piece*)memory + threadIdx.x / 32 * 32 * COUNT;
        __syncwarp();
        ((Pack<Piece, COUNT>*)memory)[threadIdx.x] = pieces;
        __syncwarp();
        #pragma unroll
        for (int turn = 0; turn < COUNT; ++turn) {
            const int number = turn * 32 + own_lane();
            const Piece piece = of_warp[number];
            store_one(piece, number - own_lane() * COUNT);
        }
    }
}

//: in_whole_warp
__device__ __forceinline__ bool in_whole_warp(bool is_so) { return __all_sync(~0u, is_so); }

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
