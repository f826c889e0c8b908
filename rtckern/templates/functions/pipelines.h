// The parts of the pipeline loop that both targets share.

//: Pattern is_aligned piece_of
// Says how the elements of a row lie in memory: in aligned vectors, the same but for the row's end,
// side by side, or apart.
enum class Pattern { VECTOR, RAGGED, ADJACENT, STRIDED };

__device__ constexpr bool is_aligned(Pattern pattern) { return pattern == Pattern::VECTOR || pattern == Pattern::RAGGED; }

// The elements of a vector of N that one instruction can move.
template <class T, int N>
__device__ constexpr int piece_of(Pattern pattern) { return !is_aligned(pattern) ? 1 : N * sizeof(T) < 16 ? N : 16 / sizeof(T); }

//: Part
// The points of a thread, along one axis, that its tile owns and that an output has. The first of
// all its points would have the `index`.
struct Part {
    Index first, end, index;
    __device__ __forceinline__ bool has(Index n) const { return (first <= n) & (n < end); }
    __device__ __forceinline__ Part from(int n) const { return {first - n, end - n, index + n}; }
    __device__ __forceinline__ Part times(int n) const { return {first * n, end * n, index * n}; }
};

//: Core
// The points of a thread's plane that lie within its tile's border.
struct Core {
    bool has_plane;
    Part rows, columns;
};

//: wrapped
__device__ __forceinline__ Index wrapped(Index point, Index ring) {
    const Index rest = point % ring;
    return rest < 0 ? rest + ring : rest;
}

//: Tile
// A tile owns a box of the torus, and also computes a halo around that. Its last three axes count
// planes, rows and columns.
template <int RANK, int WIDTH, int HEIGHT, int WARPS>
struct Tile {
    enum { ROWS = IS_TILE_SHARED ? HEIGHT : HEIGHT * WARPS, COLUMNS = IS_TILE_SHARED ? WIDTH : WIDTH * 32 };
    Index first[RANK], end[RANK];  // of what it owns
    Index start[RANK];  // the thread's first point, which may lie off either end of a ring
    const Index* const sizes;
    const int warp;

    static __device__ __forceinline__ bool has_patch(int thread) { return IS_TILE_SHARED || thread % (32 * WARPS) == 0; }

    __device__ __forceinline__ Tile(Pack<Index, RANK> at, const Index* sizes, const Index* own, const Index* halo, int warp, int lane)
        : sizes(sizes), warp(warp) {
        #pragma unroll
        for (int axis = 0; axis < RANK; ++axis) {
            const int last_three = axis - (RANK - 3);
            const Index count = last_three < 0 ? 1 : own[last_three];
            first[axis] = at[axis] * count;
            end[axis] = min(first[axis] + count, sizes[axis]);
            start[axis] = first[axis] - (last_three < 0 ? 0 : halo[last_three]);
        }
        start[RANK - 2] += warp * HEIGHT;
        start[RANK - 1] += lane * WIDTH;
    }

    __device__ __forceinline__ Index planes() const { return end[RANK - 3] - first[RANK - 3]; }

    __device__ __forceinline__ Index on_ring(int axis, Index moved = 0) const {
        return wrapped(start[axis] + moved, sizes[axis]);
    }

    // An output's arcs never pass the end of a ring.
    __device__ __forceinline__ Part part(int axis, Index arc_start, Index arc_size, Index moved = 0) const {
        const Index point = start[axis] + moved;
        return {max(first[axis], arc_start) - point, min(end[axis], arc_start + arc_size) - point, point - arc_start};
    }

    // The same without the tile's border. Its columns end with a whole vector.
    template <int FIRST, int LAST>
    __device__ __forceinline__ Part inner_part(int axis, Index arc_start, Index arc_size, Index moved = 0) const {
        const Part whole = part(axis, arc_start, arc_size, moved);
        const Index point = start[axis] + moved, unit = axis == RANK - 1 ? WIDTH : 1;
        const Index last = (end[axis] - LAST) & -unit;
        return {max(whole.first, first[axis] + FIRST - point), min(whole.end, last - point), whole.index};
    }
};

//: behind next_on_ring
template <class T>
__device__ __forceinline__ T next_on_ring(T point, T ring) { return point + 1 == ring ? 0 : point + 1; }

__device__ __forceinline__ Index behind(Index point, int lag, Index ring) {
    if (lag > 0) return point < lag ? point - lag + ring : point - lag;
    return lag && point - lag >= ring ? point - lag - ring : point - lag;
}

//: InArc Anywhere
// The indices in an arc of N successive points. A point outside it takes the last element.
template <int N>
struct InArc {
    Index at[N], size, ring;

    __device__ __forceinline__ InArc(Index point, Index start, Index size, Index ring) : size(size), ring(ring) {
        at[0] = point < start ? point - start + ring : point - start;
        #pragma unroll
        for (int n = 1; n < N; ++n) at[n] = next_on_ring(at[n - 1], ring);
    }

    __device__ __forceinline__ bool has(int n) const { return at[n] < size; }
    __device__ __forceinline__ Index index(int n, int length = 1) const { return min(at[n], size - length); }
    __device__ __forceinline__ bool has_run(int n, int length, int unit) const { return (at[n] + length <= size) & (at[n] % unit == 0); }
    // Along the columns, this is `at` for the nth of all the warp's points.
    __device__ __forceinline__ Index in_warp(int n) const { return IS_TILE_SHARED ? wrapped(at[0] + n - own_lane() * N, ring) : at[n]; }
    __device__ __forceinline__ bool has_all() const { return has_run(0, N, 1); }

    __device__ __forceinline__ bool has_any() const {
        bool is_any = false;
        #pragma unroll
        for (int n = 0; n < N; ++n) is_any |= has(n);
        return is_any;
    }
};

// The same for an axis along which an input is broadcast.
struct Anywhere {
    __device__ __forceinline__ Index index(int, int = 1) const { return 0; }
    __device__ __forceinline__ bool has_run(int, int, int) const { return false; }
};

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

//: load_patch prefetch_patch
// Loads a plane for each of the channels that take turns in an array. Most arrays have just one.
template <int N, Pattern PATTERN, class Address, class Rows, class Columns, class... Planes>
__device__ __forceinline__ void load_patch(Address from, Index plane_offset, const Rows& rows, Index row_step, const Columns& columns, Index stride, Planes&... planes) {
    constexpr int CHANNELS = sizeof...(Planes), ROWS = (Planes::HEIGHT | ...), COLUMNS = (Planes::WIDTH | ...);
    constexpr bool IS_ALIGNED = is_aligned(PATTERN);
    const Index step = PATTERN == Pattern::STRIDED ? stride : CHANNELS;
    #pragma unroll
    for (int x = 0; x < COLUMNS; x += N) {
        Pack<decltype(element(from)), N> packs[ROWS][CHANNELS];
        if (PATTERN == Pattern::VECTOR || (PATTERN != Pattern::STRIDED && columns.has_run(x, N, IS_ALIGNED ? N : 1))) {
            each_point<ROWS, CHANNELS>([&](int y, int n) {
                const Address first = from + as_one(plane_offset + (rows.index(y) * row_step + columns.index(x, N) * step));
                if constexpr (IS_ALIGNED) packs[y][n] = load<N>(first + n * N);
                else packs[y][n] = gather<N>(first + n * N, 1);
            });
        } else {
            each_point<ROWS, N * CHANNELS>([&](int y, int n) {
                const Index column = columns.index(x + n / CHANNELS) * step;
                packs[y][n / N][n % N] = element(from + as_one(plane_offset + rows.index(y) * row_step + column) + n % CHANNELS);
            });
        }
        each_point<ROWS, N>([&](int y, int column) {
            int n = column * CHANNELS;
            ((planes(y, x + column) = typename Planes::Value(packs[y][n / N][n % N]), ++n), ...);
        });
    }
}

template <int ROWS, class T, class Rows, class Columns>
__device__ __forceinline__ void prefetch_patch(const T* from, Index plane_offset, const Rows& rows, Index row_step, const Columns& columns, Index step) {
    #pragma unroll
    for (int y = 0; y < ROWS; ++y) prefetch_line(from + as_one(plane_offset + (rows.index(y) * row_step + columns.index(0, 1) * step)));
}

//: Queue
// A warp's rows of the next planes of an input, which are copied while it computes. Neighbouring
// threads copy neighbouring pieces, whoever will take them.
template <class T, Pattern PATTERN, int N, int CHANNELS, int ROWS, int COLUMNS, int SLOTS, int THREADS, bool SPLITS_SECTORS>
struct Queue {
    typedef WarpRow<T, COLUMNS * CHANNELS> Row;
    static constexpr int PIECE = piece_of<T, N>(PATTERN), TURNS = COLUMNS * CHANNELS / PIECE;
    WarpMemory<Row::BYTES, SLOTS * ROWS, THREADS> rows_in_memory;
    Index sources[TURNS];  // where in the array's row each of the thread's pieces starts
    const Index length, ring;  // of that row, and of its ring, with all channels counted

    __device__ __forceinline__ Queue(int shared_offset, const InArc<COLUMNS>& columns, Index stride)
        : rows_in_memory(shared_offset), length(columns.size * CHANNELS), ring(columns.ring * CHANNELS) {
        each_point<TURNS, 1>([&](int turn, int) {
            const int first = Row::template first_in_turn<PIECE>(turn);
            const Index column = columns.in_warp(first / CHANNELS), channel = first % CHANNELS;
            if (PATTERN == Pattern::RAGGED) sources[turn] = column * CHANNELS + channel;
            else if (PATTERN == Pattern::STRIDED) sources[turn] = min(column, columns.size - 1) * stride + channel;
            else sources[turn] = min(column * CHANNELS + channel, length - PIECE);
        });
    }

    __device__ __forceinline__ Row row(int slot, int y) { return {rows_in_memory[slot * ROWS + y]}; }

    template <class Rows>
    __device__ __forceinline__ void request(int slot, const T* from, Index plane_offset, const Rows& rows, Index row_step) {
        each_point<ROWS, TURNS>([&](int y, int turn) {
            const auto address = [&](Index in_row) { return from + as_one(plane_offset + (rows.index(y) * row_step + in_row)); };
            T* const to = row(slot, y).template in_turn<PIECE>(turn);
            Index source = sources[turn];
            if (PATTERN != Pattern::RAGGED || (source + PIECE <= length) & (source % PIECE == 0)) {
                return start_copy<PIECE * sizeof(T), SPLITS_SECTORS>(to, address(source));
            }
            #pragma unroll
            for (int n = 0; n < PIECE; ++n, source = next_on_ring(source, ring)) start_copy<sizeof(T)>(to + n, address(min(source, length - 1)));
        });
    }

    template <class... Planes>
    __device__ __forceinline__ void take(int slot, Planes&... planes) {
        T taken[ROWS][COLUMNS * CHANNELS];
        each_point<ROWS, 1>([&](int y, int) { row(slot, y).take_own(taken[y]); });
        each_point<ROWS, COLUMNS>([&](int y, int x) {
            int n = x * CHANNELS;
            ((planes(y, x) = typename Planes::Value(taken[y][n++])), ...);
        });
    }
};

//: store_piece
// Stores a piece, of which a ragged row may have only the first `count` elements.
template <Pattern PATTERN, class T, int N>
__device__ __forceinline__ void store_piece(T* to, const Pack<T, N>& piece, Index count) {
    if (PATTERN != Pattern::RAGGED || count >= N) return store(to, piece);
    // The compiler must not move these stores out of their branch, or it would split the whole one.
    asm volatile("" ::: "memory");
    store_lanes(to, piece, 0, count);
    asm volatile("" ::: "memory");
}

//: store_patch
template <int N, Pattern PATTERN, int THREADS, class T, class... Planes>
__device__ __forceinline__ void store_patch(T* to, Index plane_offset, Part rows, Index row_step, Part columns, Index stride, Core core, Planes&... planes) {
    constexpr int CHANNELS = sizeof...(Planes), ROWS = (Planes::HEIGHT | ...), COLUMNS = (Planes::WIDTH | ...);
    constexpr int PIECE = piece_of<T, N>(PATTERN);
    each_point<ROWS, COLUMNS / N>([&](int y, int vector) {
        const Index row = plane_offset + (rows.index + y) * row_step;
        const Part part = columns.from(vector * N).times(CHANNELS), in_core = core.columns.from(vector * N).times(CHANNELS);
        const auto is_wanted = [&](int n) { return rows.has(y) & part.has(n) & !(core.has_plane & (core.rows.has(y) & in_core.has(n))); };
        T elements[N * CHANNELS];
        #pragma unroll
        for (int n = 0; n < N * CHANNELS;) ((elements[n] = T(planes(y, vector * N + n / CHANNELS)), ++n), ...);
        in_turns<THREADS, PIECE>(elements, is_wanted, [&](const Pack<T, PIECE>& piece, int n) {
            const Index column = (part.index + n) * (PATTERN == Pattern::STRIDED ? stride : 1);
            store_piece<PATTERN>(to + as_one(row + column), piece, part.end - n);
        });
    });
}

//: BorderPoint enters
// A point near either end of a tile, along one axis. A tile's core ends at a multiple of `unit`.
template <int RANK>
struct BorderPoint {
    Pack<Index, RANK> at;
    int side;  // 0, 1 or 2 for planes, rows or columns
    Index unit, first, end, coordinate;  // along that axis

    // Along its own axis, a slab has the first points of each tile and then the last.
    template <int AXIS, int WIDTH, int UNIT, int FIRST, int LAST>
    static __device__ __forceinline__ BorderPoint in_slab(Pack<Index, RANK> at, Index own, const Index* sizes) {
        constexpr int COUNT = FIRST + LAST > 0 ? FIRST + LAST : 1;
        at[RANK - 1] *= WIDTH;
        const Index first = at[AXIS] / COUNT * own, end = min(first + own, sizes[AXIS]), n = at[AXIS] % COUNT;
        at[AXIS] = n < FIRST ? first + n : (end + UNIT - 1) / UNIT * UNIT - COUNT + n;
        return {at, AXIS - (RANK - 3), UNIT, first, end, at[AXIS]};
    }

    // Tells whether it lies in a border that has so many points at either end of each axis.
    __device__ __forceinline__ bool is_within(Pack<int, 3> firsts, Pack<int, 3> lasts) const {
        const int head = side == 0 ? firsts[0] : side == 1 ? firsts[1] : firsts[2];
        const int tail = side == 0 ? lasts[0] : side == 1 ? lasts[1] : lasts[2];
        const bool is_outer = (coordinate < first + head) | (coordinate >= ((end - tail) & -unit));
        return is_outer & (first <= coordinate) & (coordinate < end);
    }
};

// Turns a coordinate into an index of an arc, and tells whether the arc has it.
__device__ __forceinline__ bool enters(Index& coordinate, Index start, Index size) {
    coordinate -= start;
    return (0 <= coordinate) & (coordinate < size);
}

//: add_patch
template <class Total, class Plane, class Combine>
__device__ __forceinline__ void add_patch(Total& total, Plane& plane, Part rows, Part columns, Combine combine) {
    #pragma unroll
    for (int y = 0; y < Plane::HEIGHT; ++y) {
        add_row(total, plane, y, rows.has(y) ? columns : Part{}, combine);
    }
}
