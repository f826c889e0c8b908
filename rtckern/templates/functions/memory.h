// Vectors of elements, and the ways to find and fetch them.

//: i8 i16 i32 i64 u8 u16 u32 u64
typedef signed char i8;    typedef short i16;           typedef int i32;       typedef long long i64;
typedef unsigned char u8;  typedef unsigned short u16;  typedef unsigned u32;  typedef unsigned long long u64;

//: Pack
// Its alignment lets the compiler move a pack in accesses of up to 16 bytes.
template <class T, int N>
struct alignas(N & (N - 1) ? alignof(T) : sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T lanes[N];
    __device__ __forceinline__ T& operator[](int lane) { return lanes[lane]; }
    __device__ __forceinline__ const T& operator[](int lane) const { return lanes[lane]; }
};

//: load store
template <int N, class T> __device__ Pack<T, N> load(const T* from) { return *(const Pack<T, N>*)from; }
template <int N, class T> __device__ void store(T* to, const Pack<T, N>& pack) { *(Pack<T, N>*)to = pack; }

//: store_in_words
// As `store`. Left to itself, the compiler takes twice the instructions to join bytes into words.
template <int N, class T>
__device__ void store_in_words(T* to, const Pack<T, N>& pack) {
    if constexpr (sizeof(T) > 1 || N < 4) {
        store(to, pack);
    } else {
        const auto bytes = (const Pack<u8, 4>*)&pack;
        Pack<u32, N / 4> words;
        #pragma unroll
        for (int n = 0; n < N / 4; ++n) words[n] = bytes[n][0] | bytes[n][1] << 8 | bytes[n][2] << 16 | u32(bytes[n][3]) << 24;
        store((u32*)to, words);
    }
}

//: store_part
// Stores the lanes from `shift` on, or all but the last `-shift`; in one access where it can.
template <int N, class T>
__device__ void store_part(T* to, Index step, const Pack<T, N>& pack, int shift) {
    if (!shift && (N == 1 || (step == 1 && u64(to) % alignof(Pack<T, N>) == 0))) return store_in_words(to, pack);
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) {
        if (u32(lane - shift) < N) to[lane * step] = pack[lane];
    }
}

//: store_lanes
template <int N, class T>
__device__ void store_lanes(T* to, const Pack<T, N>& pack, int first, int end) {
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) {
        if (lane >= first && lane < end) to[lane] = pack[lane];
    }
}

//: align
// Moves a vector back to where its address is aligned, in a row that may start anywhere. One that
// then sticks out of the row is pulled in; the result is the `shift` that stores its own lanes only.
template <int N, int UNIT, class T, int RANK>
__device__ int align(Pack<Index, RANK>& coords, const T* base, const Index* strides, Index row) {
    const Index wanted = coords[RANK - 1] - (u32(u64(base) / sizeof(T)) + u32(offset(coords, strides) - coords[RANK - 1])) % UNIT;
    coords[RANK - 1] = max(min(wanted, row - N), Index(0));
    return wanted - coords[RANK - 1];
}

//: lanes_of
// Halves are cut out by shifts, which the compiler merges with those that widen a bfloat16.
template <class T, int WORDS>
__device__ auto lanes_of(const Pack<u32, WORDS>& words) {
    auto lanes = bit_cast<Pack<T, 4 * WORDS / sizeof(T)>>(words);
    if constexpr (sizeof(T) == 2) {
        #pragma unroll
        for (int n = 0; n < 2 * WORDS; ++n) lanes[n] = bit_cast<T>(u16(words[n / 2] >> 16 * (n % 2)));
    }
    return lanes;
}

//: Words load_words
// A vector of small elements, as it waits for its turn: alone, each would take a register.
template <class T, int N>
struct Words {
    Pack<u32, sizeof(T) * N / 4> words;
    __device__ u32 word(int n) const { return words[n]; }
    __device__ Pack<T, N> lanes() const { return lanes_of<T>(words); }
    __device__ void hold(const Pack<T, N>& pack) { words = bit_cast<decltype(words)>(pack); }
};

template <int N, class T>
__device__ Words<T, N> load_words(const T* from) { return {load<sizeof(T) * N / 4>((const u32*)from)}; }

//: Shifted load_shifted
// A vector of small elements at any address, as the aligned pairs of words that it touches.
template <class T, int N>
struct Shifted {
    enum { PAIRS = sizeof(T) * N / 8 };
    Pack<u32, 2> pairs[PAIRS + 1];
    u32 skipped;  // bytes
    __device__ u32 touched(int n) const { return skipped & 4 ? pairs[(n + 1) / 2][(n + 1) % 2] : pairs[n / 2][n % 2]; }
    __device__ u32 word(int n) const { return __funnelshift_r(touched(n), touched(n + 1), 8 * skipped); }
    __device__ Pack<T, N> lanes() const {
        Pack<u32, 2 * PAIRS> joined;
        #pragma unroll
        for (int n = 0; n < 2 * PAIRS; ++n) joined[n] = word(n);
        return lanes_of<T>(joined);
    }
    __device__ void hold(const Pack<T, N>& pack) {
        *this = {};
        #pragma unroll
        for (int n = 0; n < PAIRS; ++n) pairs[n] = bit_cast<Pack<Pack<u32, 2>, PAIRS>>(pack)[n];
    }
};

template <int N, class T>
__device__ Shifted<T, N> load_shifted(const T* from) {
    Shifted<T, N> vector = {};
    vector.skipped = u64(from) % 8;
    const u32* words = (const u32*)((const u8*)from - vector.skipped);
    #pragma unroll
    for (int n = 0; n <= vector.PAIRS; ++n) {
        if (n < vector.PAIRS || vector.skipped) vector.pairs[n] = load<2>(words + 2 * n);
    }
    return vector;
}

//: transposed
// Transposes a square of 16-bit or 8-bit elements, of which each word holds a line.
__device__ inline Pack<u32, 2> transposed(u32 a, u32 b) { return {{__byte_perm(a, b, 0x5410), __byte_perm(a, b, 0x7632)}}; }
__device__ inline Pack<u32, 4> transposed(u32 a, u32 b, u32 c, u32 d) {
    const auto low = transposed(__byte_perm(a, b, 0x5140), __byte_perm(c, d, 0x5140));
    const auto high = transposed(__byte_perm(a, b, 0x7362), __byte_perm(c, d, 0x7362));
    return {{low[0], low[1], high[0], high[1]}};
}

//: bit_cast
template <class To, class From>
__device__ To bit_cast(From from) {
    union { From from; To to; } both = {from};
    return both.to;
}

//: element
// An iota is an array that holds its own offsets, so it needs no memory.
template <class T> __device__ T element(const T* at) { return *at; }
__device__ inline i64 element(i64 iota) { return iota; }

//: gather
template <int N, class Address>
__device__ auto gather(Address first, Index step) {
    Pack<decltype(element(first)), N> pack;
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) pack[lane] = element(first + (i64)lane * step);
    return pack;
}

//: two_rows
// A vector whose first `in_row` lanes end one row, and whose others begin the next.
template <int N, class Address>
__device__ auto two_rows(Address first, Address last, Index in_row, Index step) {
    Pack<decltype(element(first)), N> pack;
    const Address second = last - (i64)(N - 1) * step;
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) pack[lane] = element((lane < in_row ? first : second) + (i64)lane * step);
    return pack;
}

//: two_values
// A vector that may cross into the next row, of an operand with one value a row.
template <int N, class Address>
__device__ auto two_values(Address first, Address last, Index in_row) {
    const auto before = element(first), after = element(last);
    Pack<decltype(element(first)), N> pack;
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) pack[lane] = lane < in_row ? before : after;
    return pack;
}

//: look_up
// A vector that crosses several rows.
template <int N, class Address, int RANK>
__device__ auto look_up(Address base, Index i, const Extent<Index> (&extents)[RANK], const Index* strides) {
    Pack<decltype(element(base)), N> pack;
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) pack[lane] = element(base + offset(unravel(i + lane, extents), strides));
    return pack;
}

//: filled
template <int N, class T>
__device__ Pack<T, N> filled(T value) {
    Pack<T, N> pack;
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) pack[lane] = value;
    return pack;
}

//: Extent
// The size of an axis, with the multiplier and the shift that divide by it.
template <class I>
struct Extent {
    I size, magic, shift;
    __device__ I quotient(I n) const {
        return sizeof(I) == 4 ? (__umulhi(n, magic) + u32(n)) >> shift : (__umul64hi(n, magic) + n) >> shift;
    }
};

//: unravel
// The coordinates of element number i; or of the start of row number i, at a SKIPPED of 1.
template <int SKIPPED = 0, int RANK>
__device__ Pack<Index, RANK> unravel(Index i, const Extent<Index> (&extents)[RANK]) {
    Pack<Index, RANK> coords = {};
    #pragma unroll
    for (int axis = RANK - 1 - SKIPPED; axis > 0; --axis) {
        const Index outer = extents[axis].quotient(i);
        coords[axis] = i - outer * extents[axis].size;
        i = outer;
    }
    coords[0] = i;
    return coords;
}

//: offset
template <int RANK>
__device__ Index offset(const Pack<Index, RANK>& coords, const Index* strides) {
    Index sum = 0;
    #pragma unroll
    for (int axis = 0; axis < RANK; ++axis) sum += coords[axis] * strides[axis];
    return sum;
}

//: load_window cut_out
// N adjacent elements, the first of which lies LEAD after an aligned CHUNK; or anywhere, at -1.
template <int N, int CHUNK, int LEAD, class T>
__device__ __forceinline__ Pack<T, N> load_window(const T* from) {
    constexpr bool IS_SMALL = sizeof(T) < 4 && sizeof(T) * CHUNK >= 8;
    Pack<T, N> window;
    #pragma unroll
    for (int start = LEAD < 0 ? 0 : -LEAD; start < N; start += CHUNK) {
        Pack<T, CHUNK> chunk;
        const bool is_whole = LEAD < 0 ? IS_SMALL && start + CHUNK <= N : start + CHUNK > 1 && start < N - 1;
        if constexpr (LEAD < 0 && IS_SMALL) {
            if (is_whole) chunk = load_shifted<CHUNK>(from + start).lanes();
        } else if constexpr (IS_SMALL) {
            if (is_whole) chunk = load_words<CHUNK>(from + start).lanes();
        } else if (is_whole) {
            chunk = load<CHUNK>(from + start);
        }
        #pragma unroll
        for (int n = 0; n < CHUNK; ++n) {
            if (u32(start + n) < N) window[start + n] = is_whole ? chunk[n] : from[start + n];
        }
    }
    return window;
}

template <int N, int START, int STEP, class T, int LENGTH>
__device__ __forceinline__ Pack<T, N> cut_out(const Pack<T, LENGTH>& window) {
    Pack<T, N> pack;
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) pack[lane] = window[START + STEP * lane];
    return pack;
}
