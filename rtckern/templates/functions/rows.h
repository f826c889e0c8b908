// What the resident loop needs: keeping a row's vectors, sharing its totals, and copying slabs.

//: Held
// A vector between two steps. Small elements stay packed, or each would take a register.
template <class T, int N, bool IS_SMALL = (sizeof(T) < 4 && sizeof(T) * N >= 4)>
struct Held {
    Pack<T, N> pack;
    __device__ Pack<T, N> lanes() const { return pack; }
    __device__ void hold(const Pack<T, N>& values) { pack = values; }
};
template <class T, int N>
struct Held<T, N, true> : Words<T, N> {
    using Words<T, N>::hold;
    // As one access: word by word, a warp would meet each bank of shared memory four times.
    __device__ Pack<T, N> lanes() const { return load_words<N>((const T*)this).lanes(); }
    template <class Loaded>
    __device__ auto hold(const Loaded& vector) -> decltype(void(vector.word(0))) {
        #pragma unroll
        for (int n = 0; n < sizeof(T) * N / 4; ++n) this->words[n] = vector.word(n);
    }
};

//: load_ragged
// A vector that is aligned, unless it was pulled into its row.
template <int N, class T>
__device__ __forceinline__ Held<T, N> load_ragged(const T* from) {
    Held<T, N> vector;
    if (u64(from) % alignof(Pack<T, N>) == 0) vector = *(const Held<T, N>*)from;
    else vector.hold(gather<N>(from, 1));
    return vector;
}

//: all_reduce
// Gives each thread of a row's group the whole group's TOTALS, combined in a fixed order: within
// warps, then between a block's warps, then between a cluster's blocks. Two halves of the exchange
// take turns, so that no thread overwrites what another has yet to read.
template <auto TOTALS, bool IS_CLUSTERED, class Thread, class Args>
__device__ __forceinline__ void all_reduce(Threads<Thread>& threads, const Args& args, int rows) {
    if (args.shuffles) {
        #pragma unroll
        for (int mask = 16; mask; mask /= 2) {
            if (args.shuffles & mask) threads.template add_across<TOTALS>(mask);
        }
    }
    const auto entries = [&](Thread& self) {
        auto totals = self.*TOTALS;
        return (decltype(totals)*)(self.shared + args.exchange_at + self.exchanges % 2 * args.half_bytes) + self.row;
    };
    const auto add_up = [&](Thread& self, int first, int count) {
        const auto parts = entries(self) + first * rows;
        self.*TOTALS = parts[0];
        (self.*TOTALS).add(parts[rows]);
        #pragma unroll 2
        for (int n = 2; n < count; ++n) (self.*TOTALS).add(parts[n * rows]);
    };
    const int members = args.warps << args.warp_shift;
    const auto place = [&](Thread& self) { return self.member - IS_CLUSTERED * self.rank * members; };
    if (IS_CLUSTERED || args.warps > 1) {
        threads.each([&](Thread& self) {
            if (!(self.thread & args.shuffles)) entries(self)[(place(self) >> args.warp_shift) * rows] = self.*TOTALS;
        });
        threads.sync();
        threads.each([&](Thread& self) {
            if (!IS_CLUSTERED || (args.warps > 1 && place(self) < args.cluster)) add_up(self, 0, args.warps);
        });
    }
    if constexpr (IS_CLUSTERED) {
        threads.each([&](Thread& self) {
            threads.expect(self, args.cluster * rows * sizeof(self.*TOTALS));
            #pragma unroll 1
            for (int to = place(self); to < args.cluster; to += members) threads.send(self, to, entries(self) + (args.warps + self.rank) * rows, self.*TOTALS);
        });
        threads.each([&](Thread& self) {
            threads.receive(self);
            add_up(self, args.warps, args.cluster);
        });
    }
    threads.each([&](Thread& self) { ++self.exchanges; });
}

//: slab_shift
// A block's slabs are copied as they lie: to the same address, modulo 16. `slab` has the copy's
// place, the elements for one block, and all the elements.
template <class T>
__device__ Index slab_shift(const T* base, const Index* slab, Index block) {
    return Index(u64(base + block * slab[1]) % 16 / sizeof(T)) - block * slab[1];
}

//: copy_slab_in
template <class T>
__device__ void copy_slab_in(u8* shared, const T* base, const Index* slab, Index block, int thread, int threads) {
    const auto from = (const u8*)(base + block * slab[1]);
    const int skipped = u64(from) % 16, end = skipped + min(slab[1], slab[2] - block * slab[1]) * sizeof(T);
    for (int at = 16 * thread; at < end; at += 16 * threads) start_copy<16>(shared + slab[0] + at, from - skipped + at);
}

//: copy_slab_out
template <class T>
__device__ void copy_slab_out(T* base, const u8* shared, const Index* slab, Index block, int thread, int threads) {
    constexpr int N = 16 / sizeof(T);
    T* to = base + block * slab[1];
    const int skipped = u64(to) % 16 / sizeof(T), count = min(slab[1], slab[2] - block * slab[1]);
    const auto from = (const T*)(shared + slab[0]) + skipped;
    const int head = min((N - skipped) % N, count), tail = head + (count - head) / N * N;
    for (int at = head + N * thread; at < tail; at += N * threads) store((u32*)(to + at), load<4>((const u32*)(from + at)));
    if (thread < head) to[thread] = from[thread];
    if (tail + thread < count) to[tail + thread] = from[tail + thread];
}
