// The threads of a cluster, for code that the CPU target runs too.

//: Threads
template <class Thread>
struct Threads {
    Thread own;

    __device__ __forceinline__ explicit Threads(u8* shared) {
        own.shared = shared, own.thread = threadIdx.x, own.rank = 0;
#if __CUDA_ARCH__ >= 900
        asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(own.rank));
#endif
    }

    template <class Work> __device__ __forceinline__ void each(Work work) { work(own); }
    __device__ __forceinline__ void sync() { __syncthreads(); }

    // Adds the TOTALS of the lane whose number differs by `mask`.
    template <auto TOTALS>
    __device__ __forceinline__ void add_across(int mask) {
        auto totals = own.*TOTALS;
        auto words = bit_cast<Pack<u32, sizeof(totals) / 4>>(totals);
        #pragma unroll
        for (u32& word : words.lanes) word = __shfl_xor_sync(~0u, word, mask);
        (own.*TOTALS).add(bit_cast<decltype(totals)>(words));
    }

    __device__ __forceinline__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

    // A block must not end while another may read its shared memory.
    __device__ __forceinline__ void leave_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

    // The same place in the shared memory of the cluster's block `rank`.
    template <class T>
    __device__ __forceinline__ const T* in_block(int rank, const Thread&, const T* place) {
        asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(rank));
        return place;
    }
};

//: start_copy wait_for_copies
// Of 4, 8 or 16 aligned bytes, to shared memory.
template <int BYTES>
__device__ void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
    const u32 place = __cvta_generic_to_shared(to);
    if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(place), "l"(from) : "memory");
    else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(place), "l"(from), "n"(BYTES) : "memory");
#else
    store((u32*)to, load<BYTES / 4>((const u32*)from));
#endif
}

__device__ inline void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
