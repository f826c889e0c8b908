// What reducers over tuples keep. Each has an identity, and `merged` combines two.

//: Indexed
template <class T>
struct alignas(16) Indexed {
    T value;
    i64 position;
    Indexed() = default;
    __device__ Indexed(T value, i64 position) : value(value), position(position) {}
    static __device__ Indexed identity() {
        constexpr bool IS_FLOAT = T(0.5) != T(0) && sizeof(T) > 1, IS_SIGNED = T(-1) < T(0);
        if constexpr (IS_FLOAT) return {-infinity<T>(), i64(~0ull >> 1)};
        else return {T(u64(IS_SIGNED) << (8 * sizeof(T) - 1)), i64(~0ull >> 1)};
    }
};

// The first of the largest. NaN is larger than any number.
template <class T>
__device__ Indexed<T> merged(Indexed<T> a, Indexed<T> b) {
    const bool a_holds = (a.value >= b.value) | (a.value != a.value), b_holds = (b.value >= a.value) | (b.value != b.value);
    return a_holds & (!b_holds | (a.position < b.position)) ? a : b;
}

// A vector's positions rise evenly, so its winner is found from the values alone.
template <class T, int N, class Combine>
__device__ void reduce_into(Pack<Indexed<T>, 1>& total, Pack<Indexed<T>, N> values, Combine) {
    T largest = values[0].value;
    #pragma unroll
    for (int lane = 1; lane < N; ++lane) largest = larger(largest, values[lane].value);
    int winner = N - 1;
    #pragma unroll
    for (int lane = N - 2; lane >= 0; --lane) winner = values[lane].value == largest ? lane : winner;
    if (largest != largest) {
        asm volatile("");  // stays a branch
        #pragma unroll
        for (int lane = N - 2; lane >= 0; --lane) winner = values[lane].value != values[lane].value ? lane : winner;
    }
    total[0] = merged(total[0], Indexed<T>(largest, values[0].position + winner * (values[1 % N].position - values[0].position)));
}

// To meet an element twice changes nothing.
template <class T, int N> __device__ void mask_lanes(Pack<Indexed<T>, N>&, int, int, Indexed<T>) {}

//: Moments
// The mean is held as one of the values and an offset from it, so no digit is lost far from 0.
template <class T>
struct alignas(16) Moments {
    T count, pivot, offset, squares;
    static __device__ Moments identity() { return {}; }
    static __device__ Moments of(T x, bool counts) { return {T(counts), x, -T(0), -T(0)}; }
    __device__ T squares_about(T centre) const {
        const T distance = (pivot - centre) + offset;
        return count == 0 ? 0 : fma(count * distance, distance, squares);
    }
};

// The pairwise update of Chan, Golub and LeVeque.
template <class T>
__device__ Moments<T> merged(Moments<T> a, Moments<T> b) {
    if (a.count == 0) return b;
    if (b.count == 0) return a;
    const T count = a.count + b.count, distance = (b.pivot - a.pivot) + (b.offset - a.offset), step = distance * (b.count / count);
    return {count, a.pivot, a.offset + step, fma(step * a.count, distance, a.squares + b.squares)};
}

//: Exponentials
// The sum of exp(element - largest); or of exp(element), while the largest is infinite.
template <class T>
struct alignas(16) Exponentials {
    T largest, sum;
    static __device__ Exponentials identity() { return {-infinity<T>(), 0}; }
    static __device__ Exponentials of(T x) { return {x, 1}; }
    __device__ T at(T scale) const { return sum * exp(largest - scale); }
};

template <class T, int N, class Combine>
__device__ void reduce_into(Pack<Exponentials<T>, 1>& total, Pack<Exponentials<T>, N> values, Combine) {
    T largest = total[0].largest;
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) largest = larger(largest, values[lane].largest);
    const T scale = is_inf(largest) ? 0 : largest;
    T sum = 0;
    #pragma unroll
    for (int lane = 0; lane < N; ++lane) sum += values[lane].at(scale);
    total[0] = {largest, sum + total[0].at(scale)};
}

template <class T>
__device__ Exponentials<T> merged(Exponentials<T> a, Exponentials<T> b) {
    const T ratio = a.largest == b.largest ? 1 : exp(-fabs(a.largest - b.largest));
    return {larger(a.largest, b.largest), a.largest > b.largest ? fma(b.sum, ratio, a.sum) : fma(a.sum, ratio, b.sum)};
}
