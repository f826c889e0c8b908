// The teams of threads that run a compiled loop. Every thread of a team gets the same total, and
// to add it up is a barrier too.

//: Team
// Up to a warp, or a whole block.
template <int SIZE>
struct Team {
    __device__ __forceinline__ u32 lane() const { return threadIdx.x % SIZE; }
    __device__ __forceinline__ u32 size() const { return SIZE; }
    __device__ __forceinline__ i64 number_of_team(u32 threads) const { return threadIdx.x / threads; }

    __device__ __forceinline__ void sync() const {
        if constexpr (SIZE > 32) __syncthreads();
        else if constexpr (SIZE > 1) __syncwarp(mask());
    }

    template <class T, class Combine>
    __device__ __forceinline__ T total(T value, Combine combine) const {
        if constexpr (SIZE > 32) {
            __shared__ Bytes<T> partials[SIZE / 32];
            value = Team<32>().total(value, combine);
            if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = Bytes<T>::of(value);
            __syncthreads();
            value = partials[threadIdx.x % (SIZE / 32)].value();
            __syncthreads();
            return Team<SIZE / 32>().total(value, combine);
        } else {
            sync();
            #pragma unroll
            for (int distance = SIZE / 2; distance; distance /= 2) {
                // Both partners must take the same order, or a tie could leave them different.
                const T other = across(value, distance);
                value = threadIdx.x & distance ? combine(other, value) : combine(value, other);
            }
            return value;
        }
    }

    // That of the thread whose number differs by `distance`.
    template <class T>
    __device__ __forceinline__ T across(T value, int distance) const {
        Bytes<T> bytes = Bytes<T>::of(value);
        #pragma unroll
        for (u32& word : bytes.words) word = __shfl_xor_sync(mask(), word, distance);
        return bytes.value();
    }

    __device__ __forceinline__ u32 mask() const { return SIZE >= 32 ? ~0u : ~(~0u << SIZE % 32) << (threadIdx.x & 31 & -SIZE); }

    template <class T>
    struct Bytes {
        u32 words[(sizeof(T) + 3) / 4];
        static __device__ __forceinline__ Bytes of(T value) { Bytes all = {}; memcpy(all.words, &value, sizeof(T)); return all; }
        __device__ __forceinline__ T value() const { T one; memcpy(&one, words, sizeof(T)); return one; }
    };
};

//: Blocks
// All the blocks of a cluster, or of a cooperative launch. The scratch begins with the count of the
// blocks that have come to a barrier. After that, each has two places for its totals.
template <bool IS_CLUSTER>
struct Blocks {
    u8* const scratch;
    u32 arrivals = 0, turn = 0;

    __device__ __forceinline__ explicit Blocks(u8* scratch) : scratch(scratch) {}
    __device__ __forceinline__ u32 lane() const { return blockIdx.x * blockDim.x + threadIdx.x; }
    __device__ __forceinline__ u32 sparse_lane() const { return (threadIdx.x / 32 * gridDim.x + blockIdx.x) * 32 + threadIdx.x % 32; }
    __device__ __forceinline__ u32 size() const { return gridDim.x * blockDim.x; }
    __device__ __forceinline__ i64 number_of_team(u32 threads) const { return lane() / threads; }

    // A lane's number, if the count starts some way round the team.
    __device__ __forceinline__ u32 in_turn(u32 lane, u32 turn, u32 turns) const {
        const u32 moved = lane + size() / 32 / turns * 32 * turn;
        return moved < size() ? moved : moved - size();
    }

    __device__ __forceinline__ void sync() {
        if constexpr (IS_CLUSTER) wait_for_cluster();
        else wait_for_grid((u32*)scratch, arrivals += gridDim.x);
    }

    template <class T, class Combine>
    __device__ __forceinline__ T total(T value, Combine combine) {
        static_assert(sizeof(T) <= 256, "a loop has too many totals");
        T* const partials = (T*)(scratch + 256 + 256 * gridDim.x * (turn ^= 1));
        value = Team<THREADS>().total(value, combine);
        if (threadIdx.x == 0) partials[blockIdx.x] = value;
        sync();
        // Each warp adds them all up. A thread beyond the last block has nothing to add.
        const u32 lane = threadIdx.x % 32;
        struct Part { T value; bool exists; } part = {partials[lane < gridDim.x ? lane : 0], lane < gridDim.x};
        for (u32 block = lane + 32; block < gridDim.x; block += 32) part.value = combine(part.value, partials[block]);
        return Team<32>().total(part, [&](Part a, Part b) { return b.exists ? Part{combine(a.value, b.value), true} : a; }).value;
    }
};

//: wait_for_cluster
__device__ __forceinline__ void wait_for_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
#endif
}

//: wait_for_grid
__device__ __forceinline__ void wait_for_grid(u32* count, u32 arrivals) {
    __syncthreads();
    if (threadIdx.x == 0) {
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(count) : "memory");
        for (u32 seen = arrivals - 1; int(seen - arrivals) < 0;) {
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(count) : "memory");
        }
    }
    __syncthreads();
}

//: memory_on_chip
__device__ __forceinline__ u8* memory_on_chip() {
    extern __shared__ __align__(16) u8 arrays_on_chip[];
    return arrays_on_chip;
}

//: Timer
// It runs out every 20 ms or so.
struct Timer {
    u32 last = clock64() >> 24;
    __device__ __forceinline__ bool has_run_out() {
        const u32 now = clock64() >> 24;
        if (now - last < 2) return false;
        last = now;
        return true;
    }
};

//: Runs
// Moves a thread's N neighbouring elements, forwards or backwards, as far as they exist. If the
// whole warp is here, N threads take one element each of every run among them, so that an access
// touches few lines. A tile in shared memory, with a row for each thread, turns those around.
struct Runs {
    struct alignas(8) Row { Index start; u32 exist; };

    template <int STEP, class T, int N, class Exists>
    static __device__ __forceinline__ void load(T (&own)[N], const T* array, Index start, Exists exists) {
        const Row row = row_of<N>(start, exists);
        if (__activemask() != ~0u) {
            #pragma unroll
            for (int n = 0; n < N; ++n) own[n] = row.exist >> n & 1 ? array[start + STEP * n] : T();
            return;
        }
        const int first = threadIdx.x & -N, column = threadIdx.x % N;
        const Row* const rows = shared(row) + first;
        #pragma unroll
        for (int n = 0; n < N; ++n) own[n] = rows[n].exist >> column & 1 ? array[rows[n].start + STEP * column] : T();
        #pragma unroll
        for (int n = 0; n < N; ++n) tile<T, N>(first + n)[column] = own[n];
        __syncwarp(~0u);
        #pragma unroll
        for (int n = 0; n < N; ++n) own[n] = tile<T, N>(threadIdx.x)[n];
    }

    template <int STEP, class T, int N, class Exists>
    static __device__ __forceinline__ void store(T (&own)[N], T* array, Index start, Exists exists) {
        const Row row = row_of<N>(start, exists);
        if (__activemask() != ~0u) {
            #pragma unroll
            for (int n = 0; n < N; ++n) if (row.exist >> n & 1) array[start + STEP * n] = own[n];
            return;
        }
        const int first = threadIdx.x & -N, column = threadIdx.x % N;
        const Row* const rows = shared(row) + first;
        #pragma unroll
        for (int n = 0; n < N; ++n) tile<T, N>(threadIdx.x)[n] = own[n];
        __syncwarp(~0u);
        #pragma unroll
        for (int n = 0; n < N; ++n) own[n] = tile<T, N>(first + n)[column];
        #pragma unroll
        for (int n = 0; n < N; ++n) if (rows[n].exist >> column & 1) array[rows[n].start + STEP * column] = own[n];
        __syncwarp(~0u);
    }

    template <int N, class Exists>
    static __device__ __forceinline__ Row row_of(Index start, Exists exists) {
        Row row = {start, ~0u};
        if (exists(0) && exists(N - 1)) return row;
        #pragma unroll 1
        for (int n = 0; n < N; ++n) row.exist ^= u32(!exists(n)) << n;
        return row;
    }

    // Shows each thread's row to its warp.
    static __device__ __forceinline__ const Row* shared(Row own) {
        __shared__ Row rows[THREADS];
        __syncwarp(~0u);
        rows[threadIdx.x] = own;
        __syncwarp(~0u);
        return rows;
    }

    static __device__ __forceinline__ u8* tiles() {
        alignas(16) __shared__ u8 bytes[THREADS * TILE_BYTES];
        return bytes;
    }

    // A row has one spare element, so that a column lies in different banks.
    template <class T, int N>
    static __device__ __forceinline__ T* tile(int thread) {
        return (T*)(tiles() + threadIdx.x / 32 * 32 * TILE_BYTES) + thread % 32 * (N + 1);
    }
};
