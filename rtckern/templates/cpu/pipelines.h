// On the CPU one thread has all of a tile, so it has nothing to exchange.

//: IS_TILE_SHARED own_lane wait_for_warp wait_for_tile memory_of_tile from_lane
constexpr bool IS_TILE_SHARED = false;
inline int own_lane() { return 0; }
inline void wait_for_warp() {}
inline void wait_for_tile() {}
inline u8* memory_of_tile() { return nullptr; }
template <class T> T from_lane(T value, int) { return value; }

//: from_ring
template <int N, class T> T from_ring(const T* points, int x, Index ring) { return points[wrapped(x, ring)]; }

//: WarpMemory
template <int ROW_BYTES, int COUNT, int THREADS>
struct WarpMemory {
    alignas(16) u8 rows[COUNT][ROW_BYTES];
    WarpMemory(int) : rows() {}
    u8* operator[](int row) { return rows[row]; }
};

//: in_turns in_whole_warp
template <int THREADS, int PIECE, class T, int N, class IsWanted, class Store>
void in_turns(const T (&elements)[N], IsWanted is_wanted, Store store_one) {
    for (int n = 0; n < N; n += PIECE) {
        if (is_wanted(n)) store_one(gather<PIECE>(elements + n, 1), n);
    }
}

inline bool in_whole_warp(bool is_so) { return is_so; }

//: add_row store_total
// A row is added up by itself, so that a long sum's rounding errors stay as small as on a GPU.
template <class Total, class Plane, class Combine>
void add_row(Total& total, Plane& plane, int y, Part columns, Combine combine) {
    const Index first = max(columns.first, Index(0)), end = min(columns.end, Index(Plane::WIDTH));
    if (first >= end) return;
    Total of_row = Total(plane(y, first));
    for (Index x = first + 1; x < end; ++x) of_row = combine(of_row, Total(plane(y, x)));
    total = combine(total, of_row);
}

template <int WARPS, class T, class Total, class Combine>
void store_total(T* to, Total total, Total nothing, int, Combine) {
    for (int warp = 0; warp < WARPS; ++warp) to[warp] = T(warp ? nothing : total);
}

//: warp_of as_one
inline int warp_of(int thread) { return thread / 32; }
inline Index as_one(Index offset) { return offset; }
