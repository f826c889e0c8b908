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

//: for_each_in_runs
// Visits each thread's run of up to N neighbouring elements, which go forwards or backwards, beside
// their places in that thread's tile. If the `threads` are a whole warp, it takes one run after another, so
// that an access touches few lines.
template <int N, int STEP, class T, class Far, class Visit>
__device__ __forceinline__ void for_each_in_runs(u32 threads, T* tile, Far* array, Index start, int length, Visit visit) {
    if (threads != ~0u) {
        #pragma unroll 1
        for (int n = 0; n < length; ++n) visit(tile + n, array + start + STEP * n);
        return;
    }
    constexpr int WIDTH = N < 32 ? N : 32;
    const int lane = threadIdx.x % 32;
    const auto take_turn = [&](int turn, bool are_whole) {
        const int owner = turn * (32 / WIDTH) + lane / WIDTH;
        const int end = are_whole ? N : __shfl_sync(~0u, length, owner);
        Far* const far = array + (__shfl_sync(~0u, start, owner) + STEP * (lane % WIDTH));
        T* const near = (T*)((u8*)tile + (owner - lane) * int(ROW_BYTES)) + lane % WIDTH;
        #pragma unroll
        for (int n = 0; n < N; n += WIDTH) {
            if (are_whole || n + lane % WIDTH < end) visit(near + n, far + STEP * n);
        }
    };
    __syncwarp(~0u);
    if (__all_sync(~0u, length == N)) {
        #pragma unroll 8
        for (int turn = 0; turn < WIDTH; ++turn) take_turn(turn, true);
    } else {
        #pragma unroll 4
        for (int turn = 0; turn < WIDTH; ++turn) take_turn(turn, false);
    }
    __syncwarp(~0u);
}

//: load_run wait_for_runs
// From Ampere on, the copy goes on by itself, and takes no registers.
template <int N, int STEP, class T>
__device__ __forceinline__ void load_run(u32 threads, T* tile, const T* array, Index start, int length) {
    for_each_in_runs<N, STEP>(threads, tile, array, start, length, [](T* near, const T* far) {
#if __CUDA_ARCH__ >= 800
        if constexpr (alignof(T) >= 4) {
            const u32 place = __cvta_generic_to_shared(near);
            #pragma unroll
            for (int at = 0; at < sizeof(T); at += alignof(T)) {
                asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(place + at), "l"((const u8*)far + at), "n"(alignof(T)) : "memory");
            }
        } else
#endif
        *near = *far;
    });
}

__device__ __forceinline__ void wait_for_runs(u32 threads) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    if (threads == ~0u) __syncwarp(~0u);
}

//: store_run
template <int N, int STEP, class T>
__device__ __forceinline__ void store_run(u32 threads, T* tile, T* array, Index start, int length) {
    for_each_in_runs<N, STEP>(threads, tile, array, start, length, [](const T* near, T* far) { *far = *near; });
}
