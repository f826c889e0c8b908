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
                Bytes<T> other = Bytes<T>::of(value);
                #pragma unroll
                for (u32& word : other.words) word = __shfl_xor_sync(mask(), word, distance);
                // Both partners must take the same order, or a tie could leave them different.
                value = threadIdx.x & distance ? combine(other.value(), value) : combine(value, other.value());
            }
            return value;
        }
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
