// The steps of reductions.

//: reduce_into
// Lane by lane; or, into a single total, pairwise.
template <class T, int RESULTS, int N, class Combine>
__device__ void reduce_into(Pack<T, RESULTS>& totals, Pack<T, N> values, Combine combine) {
    #pragma unroll
    for (int lane = N - 1; lane >= RESULTS; --lane) values[(lane - 1) / 2] = combine(values[(lane - 1) / 2], values[lane]);
    #pragma unroll
    for (int lane = 0; lane < RESULTS; ++lane) totals[lane] = combine(totals[lane], values[lane]);
}

//: reduce_every
template <class T, class Combine>
__device__ T reduce_every(const T* values, int first, int gap, int end, Combine combine) {
    T total = values[first];
    #pragma unroll 4
    for (int at = first + gap; at < end; at += gap) total = combine(total, values[at]);
    return total;
}

//: unpack_bytes
// Reducing bytes is bound by the integer unit, so they are unpacked by dot products, on another.
template <class Vector>
__device__ auto unpack_bytes(const Vector& vector) {
    decltype(vector.lanes()) bytes;
    #pragma unroll
    for (int lane = 0; lane < sizeof(bytes); ++lane) bytes[lane] = byte_of(vector.word(lane / 4), lane % 4);
    return bytes;
}

//: mask_lanes
// Keeps the lanes before `first`, and those from `end` on, out of a reduction.
template <class T, int N>
__device__ void mask_lanes(Pack<T, N>& values, int first, int end, T identity) {
    if (first <= 0 && end >= N) return;
    asm volatile("");  // stays a branch, so that the usual vector pays nothing
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) values[lane] = lane < first || lane >= end ? identity : values[lane];
}

//: cycle
// A vector that runs round and round a row of `length` elements.
template <int N, class Address, int RANK>
__device__ auto cycle(Address base, Pack<Index, RANK> coords, const Index* strides, Index length) {
    Pack<decltype(element(base)), N> pack;
    coords[RANK - 1] = u32(coords[RANK - 1]) % u32(length);
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) {
        pack[lane] = element(base + offset(coords, strides));
        if (++coords[RANK - 1] == length) coords[RANK - 1] = 0;
    }
    return pack;
}
