// The points that a thread of the pipeline loop has, and how it shares them with its neighbours.

//: each_point
template <int ROWS, int COLUMNS, class Work>
__device__ __forceinline__ void each_point(Work work) {
    #pragma unroll
    for (int y = 0; y < ROWS; ++y) {
        #pragma unroll
        for (int x = 0; x < COLUMNS; ++x) work(y, x);
    }
}

//: WarpRow
// A warp's row in shared memory, of which each thread has N successive elements.
template <class T, int N>
struct WarpRow {
    static constexpr int LANES = IS_TILE_SHARED ? 32 : 1, BYTES = LANES * N * sizeof(T);
    static constexpr int UNIT = (N & -N) * sizeof(T) < 16 ? N & -N : 16 / sizeof(T);  // of one access
    u8* const memory;

    // Threads that are an even number of units apart would share banks, so some units change places.
    static constexpr int SWAPS = !IS_TILE_SHARED || N * sizeof(T) % 32 ? 0 : N * sizeof(T) % 64 ? 0x10 : 0x30;
    static __device__ __forceinline__ int swap_at(int offset) { return offset >> 3 & SWAPS; }

    __device__ __forceinline__ T* own(int n) const {
        const int offset = (own_lane() * N + n) * sizeof(T);
        return (T*)(memory + (offset ^ swap_at(offset)));
    }

    // In each turn, neighbouring threads have neighbouring pieces of the row.
    template <int PIECE>
    static __device__ __forceinline__ int first_in_turn(int turn) { return (turn * LANES + own_lane()) * PIECE; }

    // The offset is built from two parts, so that the turns can share a few registers.
    template <int PIECE>
    __device__ __forceinline__ T* in_turn(int turn) const {
        const int of_lane = own_lane() * PIECE * sizeof(T), of_turn = turn * LANES * PIECE * sizeof(T);
        return (T*)(memory + ((of_lane + of_turn % 128) ^ swap_at(of_lane) ^ swap_at(of_turn)) + of_turn / 128 * 128);
    }

    __device__ __forceinline__ void take_own(T* elements) const {
        #pragma unroll
        for (int n = 0; n < N; n += UNIT) {
            const auto unit = load<UNIT>(own(n));
            each_point<1, UNIT>([&](int, int x) { elements[n + x] = unit[x]; });
        }
    }

    __device__ __forceinline__ void put_own(const T* elements) const {
        #pragma unroll
        for (int n = 0; n < N; n += UNIT) store(own(n), gather<UNIT>(elements + n, 1));
    }
};

//: Patch age
// A thread's points of one plane, with margins for those of its neighbours.
template <class T, int ROWS, int COLUMNS, int UP, int DOWN, int LEFT, int RIGHT>
struct Patch {
    typedef T Value;
    typedef WarpRow<T, COLUMNS> Row;
    static constexpr int HEIGHT = ROWS, WIDTH = COLUMNS;
    T points[UP + ROWS + DOWN][LEFT + COLUMNS + RIGHT];

    __device__ __forceinline__ T& operator()(int y, int x) { return points[UP + y][LEFT + x]; }

    // If the tile has whole rows, then `ring` is their length, and each end has the other beside it.
    template <bool HAS_CORNERS, bool HAS_WHOLE_ROWS>
    __device__ __forceinline__ void take_columns(Index ring) {
        #pragma unroll
        for (int y = HAS_CORNERS ? -UP : 0; y < (HAS_CORNERS ? ROWS + DOWN : ROWS); ++y) {
            #pragma unroll
            for (int x = -LEFT; x < COLUMNS + RIGHT; ++x) {
                const int lanes = x < 0 ? (x + 1) / COLUMNS - 1 : x / COLUMNS;
                if (!lanes) continue;
                if constexpr (HAS_WHOLE_ROWS) (*this)(y, x) = from_ring<COLUMNS>(&(*this)(y, 0), x, ring);
                else (*this)(y, x) = from_lane((*this)(y, x - lanes * COLUMNS), lanes);
            }
        }
    }

    __device__ __forceinline__ void offer_rows(u8* memory, int warp) {
        #pragma unroll
        for (int y = 0; y < ROWS; ++y) {
            if (IS_TILE_SHARED && (y < DOWN || y >= ROWS - UP)) Row{memory + (warp * ROWS + y) * Row::BYTES}.put_own(&(*this)(y, 0));
        }
    }

    template <int WARPS>
    __device__ __forceinline__ void take_rows(u8* memory, int warp) {
        #pragma unroll
        for (int y = -UP; y < ROWS + DOWN; ++y) {
            // Beyond the tile any row will do that has been offered.
            const int wanted = (warp * ROWS + y + (UP + 1) * WARPS * ROWS) % (WARPS * ROWS);
            if (IS_TILE_SHARED && (y < 0 || y >= ROWS)) Row{memory + wanted * Row::BYTES}.take_own(&(*this)(y, 0));
        }
    }
};

template <class Plane, int PLANES>
__device__ __forceinline__ void age(Plane (&window)[PLANES]) {
    #pragma unroll
    for (int n = PLANES - 1; n > 0; --n) window[n] = window[n - 1];
}

//: add_patch
template <class Total, class Plane, class Combine>
__device__ __forceinline__ void add_patch(Total& total, Plane& plane, Part rows, Part columns, Combine combine) {
    #pragma unroll
    for (int y = 0; y < Plane::HEIGHT; ++y) {
        add_row(total, plane, y, rows.has(y) ? columns : Part{}, combine);
    }
}
