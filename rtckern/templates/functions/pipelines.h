// Where the tiles of the pipeline loop lie on their torus.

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
