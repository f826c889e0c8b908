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

//: offset_in_row
// A last stride that is known to be 1 lets the compiler fold a vector's place into its address.
template <bool IS_ADJACENT, int RANK>
__device__ __forceinline__ Index offset_in_row(const Pack<Index, RANK>& coords, const Index* strides) {
    Index sum = coords[RANK - 1] * (IS_ADJACENT ? 1 : strides[RANK - 1]);
    #pragma unroll
    for (int axis = 0; axis < RANK - 1; ++axis) sum += coords[axis] * strides[axis];
    return sum;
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
        #pragma unroll 6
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

//: ForEachVector reduce_segments
// Totals for each of a thread's vectors. A segment's vectors belong to neighbours in a warp.
template <class Totals, int UNROLL>
struct ForEachVector {
    Totals of[UNROLL];
    __device__ __forceinline__ void add(const ForEachVector& more) {
        #pragma unroll
        for (int u = 0; u < UNROLL; ++u) of[u].add(more.of[u]);
    }
};

template <auto SEGMENTS, class Thread>
__device__ __forceinline__ void reduce_segments(Threads<Thread>& threads, int members) {
    #pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
        if (mask < members) threads.template add_across<SEGMENTS>(mask);
    }
}

//: RowScan all_scan
// A thread's part in a scan along a row. "Before" means earlier in the scan's own direction.
template <class T, int UNROLL, class Combine, bool IS_REVERSED>
struct RowScan {
    typedef Pack<T, UNROLL> Totals;
    Totals own, others;  // for each vector: the total of a group of threads, and of the next group
    Totals before;       // the total of that group's vectors before its own
    T identity;

    static __device__ __forceinline__ int in_order(int n, int count) { return IS_REVERSED ? count - 1 - n : n; }
    __device__ __forceinline__ void clear(T nothing) { own = before = filled<UNROLL>(identity = nothing); }

    template <bool IS_EXCLUSIVE, int N>
    __device__ __forceinline__ void scan_lanes(int u, Pack<T, N>& terms) {
        #pragma unroll
        for (int n = 0; n < N; ++n) {
            T& term = terms[in_order(n, N)];
            const T earlier = own[u];
            own[u] = n ? Combine()(earlier, term) : term;
            term = IS_EXCLUSIVE ? earlier : own[u];
        }
    }

    __device__ __forceinline__ void meet(bool is_upper) {
        #pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            if (is_upper != IS_REVERSED) before[u] = Combine()(others[u], before[u]);
            own[u] = is_upper != IS_REVERSED ? Combine()(others[u], own[u]) : Combine()(own[u], others[u]);
        }
    }

    __device__ __forceinline__ void meet_warps(const Totals* of_warps, int gap, int own_warp, int warps) {
        own = filled<UNROLL>(identity);
        #pragma unroll 1
        for (int n = 0; n < warps; ++n) {
            others = of_warps[in_order(n, warps) * gap];
            #pragma unroll
            for (int u = 0; u < UNROLL; ++u) {
                if (in_order(n, warps) == own_warp) before[u] = Combine()(own[u], before[u]);
                own[u] = Combine()(own[u], others[u]);
            }
        }
    }

    template <int N>
    __device__ __forceinline__ void finish(Held<T, N> (&vectors)[UNROLL]) {
        T passed = identity;
        #pragma unroll
        for (int n = 0; n < UNROLL; ++n) {
            const int u = in_order(n, UNROLL);
            const T start = Combine()(passed, before[u]);
            #pragma unroll
            for (T& lane : vectors[u].pack.lanes) lane = Combine()(start, lane);
            passed = Combine()(passed, own[u]);
        }
    }
};

// Turns VECTORS, each scanned by itself, into the scan of the whole row.
template <auto SCAN, auto VECTORS, class Thread, class Args>
__device__ __forceinline__ void all_scan(Threads<Thread>& threads, const Args& args, int rows) {
    #pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
        if (!(args.shuffles & mask)) continue;
        threads.exchange([](Thread& self) -> auto& { return (self.*SCAN).own; }, [](Thread& self) -> auto& { return (self.*SCAN).others; }, mask);
        threads.each([&](Thread& self) { (self.*SCAN).meet(self.thread & mask); });
    }
    if (args.warps > 1) {
        const auto of_warps = [&](Thread& self) {
            auto totals = (self.*SCAN).own;
            return (decltype(totals)*)(self.shared + args.exchange_at + self.exchanges % 2 * args.half_bytes) + self.row;
        };
        threads.each([&](Thread& self) {
            if (self.member % 32 == 0) of_warps(self)[self.member / 32 * rows] = (self.*SCAN).own;
        });
        threads.sync();
        threads.each([&](Thread& self) {
            (self.*SCAN).meet_warps(of_warps(self), rows, self.member / 32, args.warps);
            ++self.exchanges;
        });
    }
    threads.each([&](Thread& self) { (self.*SCAN).finish(self.*VECTORS); });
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
    // Unrolled, the copies would take more registers than the work, and fewer blocks would fit.
    #pragma unroll 1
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
    #pragma unroll 1
    for (int at = head + N * thread; at < tail; at += N * threads) store((u32*)(to + at), load<4>((const u32*)(from + at)));
    if (thread < head) to[thread] = from[thread];
    if (tail + thread < count) to[tail + thread] = from[tail + thread];
}

//: Post
// A value that one block leaves for others. Each word is stored together with a mark, so no fence is
// needed. The memory must have been cleared. Many blocks ask at once, so each post has its own line.
template <class T>
struct Post {
    enum { WORDS = sizeof(T) / 4 };
    u64 marked[16];

    __device__ __forceinline__ void write(T value) {
        const auto words = bit_cast<Pack<u32, WORDS>>(value);
        #pragma unroll
        for (int n = 0; n < WORDS; ++n) store_for_others(marked + n, u64(1) << 32 | words[n]);
    }

    __device__ __forceinline__ T await() const {
        for (Pack<u32, WORDS> words;; let_others_run()) {
            u32 are_there = 1;
            #pragma unroll
            for (int n = 0; n < WORDS; ++n) {
                const u64 both = load_from_others(marked + n);
                words[n] = u32(both), are_there &= u32(both >> 32);
            }
            if (are_there) return bit_cast<T>(words);
        }
    }
};
