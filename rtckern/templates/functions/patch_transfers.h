// How the pipeline loop loads and stores a thread's patches.

//: Pattern is_aligned piece_of
// Says how the elements of a row lie in memory: in aligned vectors, the same but for the row's end,
// side by side, or apart.
enum class Pattern { VECTOR, RAGGED, ADJACENT, STRIDED };

__device__ constexpr bool is_aligned(Pattern pattern) { return pattern == Pattern::VECTOR || pattern == Pattern::RAGGED; }

// The elements of a vector of N that one instruction can move.
template <class T, int N>
__device__ constexpr int piece_of(Pattern pattern) { return !is_aligned(pattern) ? 1 : N * sizeof(T) < 16 ? N : 16 / sizeof(T); }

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
