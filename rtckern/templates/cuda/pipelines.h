// On a GPU a tile's points are shared among the threads of a warp, or of a block.

//: IS_TILE_SHARED own_lane wait_for_warp wait_for_tile memory_of_tile
constexpr bool IS_TILE_SHARED = true;
__device__ __forceinline__ int own_lane() { return threadIdx.x % 32; }
__device__ __forceinline__ void wait_for_warp() { __syncwarp(); }
__device__ __forceinline__ void wait_for_tile() { __syncthreads(); }
__device__ __forceinline__ u8* memory_of_tile() { return memory_on_chip(); }

//: WarpMemory
// A warp's rows in shared memory, which take turns with those of the block's other warps.
template <int ROW_BYTES, int COUNT, int THREADS>
struct WarpMemory {
    u8* const first;
    __device__ __forceinline__ WarpMemory(int shared_offset) : first(memory_of_tile() + shared_offset + threadIdx.x / 32 * ROW_BYTES) {}
    __device__ __forceinline__ u8* operator[](int row) { return first + row * (THREADS / 32 * ROW_BYTES); }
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

// A warp's row passes through shared memory, so that neighbouring threads store neighbouring pieces.
// Each piece comes with the number of its first element, counted from the thread's own first.
template <int THREADS, int PIECE, class T, int N, class IsWanted, class Store>
__device__ __forceinline__ void in_turns(const T (&elements)[N], IsWanted is_wanted, Store store_one) {
    typedef WarpRow<T, N> Row;
    const auto first_of = [](int turn) { return Row::template first_in_turn<PIECE>(turn) - own_lane() * N; };
    if constexpr (N == PIECE) {
        if (is_wanted(0)) store_one(gather<PIECE>(elements, 1), 0);
    } else {
        bool has_any = false;
        each_point<N / PIECE, 1>([&](int turn, int) { has_any |= is_wanted(first_of(turn)); });
        if (in_whole_warp(!has_any)) return;
        const Row row{staging_memory<THREADS / 32 * Row::BYTES>() + threadIdx.x / 32 * Row::BYTES};
        wait_for_warp();
        row.put_own(elements);
        wait_for_warp();
        each_point<N / PIECE, 1>([&](int turn, int) {
            const auto piece = load<PIECE>(row.template in_turn<PIECE>(turn));
            if (is_wanted(first_of(turn))) store_one(piece, first_of(turn));
        });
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
