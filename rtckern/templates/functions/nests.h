// What a compiled loop computes its integers with, and how it learns that it is to stop.

//: least greatest product_of from_end
template <class T> __device__ __forceinline__ T least(T a, T b) { return is_above(a, b) ? b : a; }
template <class T> __device__ __forceinline__ T greatest(T a, T b) { return is_above(a, b) ? a : b; }
template <class T> __device__ __forceinline__ T product_of(T a, T b) { return a * b; }
template <class T> __device__ __forceinline__ T from_end(T index, T size) { return index < 0 ? index + size : index; }

//: floor_quotient floor_remainder
// The divisor is positive. Most remainders are of indices that wrap around at most once.
template <class T> __device__ __forceinline__ T floor_quotient(T a, T b) { return a < 0 ? ~(~a / b) : a / b; }

template <class T>
__device__ __forceinline__ T floor_remainder(T a, T b) {
    const T near = a < 0 ? a + b : a < b ? a : a - b;
    return near >= 0 && near < b ? near : a - b * floor_quotient(a, b);
}

//: is_due
template <class T> __device__ __forceinline__ bool is_due(T trip, int period) { return (~int(trip) & (period - 1)) == 0; }

//: Watch
// The status lies in the host's memory, so a team's first thread reads it only now and then.
struct Watch {
    const u32* const status;
    const u32 interrupted;
    bool has_stopped = false;
    Timer timer;

    __device__ __forceinline__ Watch(const u32* status, u32 interrupted) : status(status), interrupted(interrupted) {}

    __device__ __forceinline__ void report(u32 fault) {
        if (!has_stopped && !Status::at(status).fault) Status::at(status).fault = fault;
        has_stopped = true;
    }

    template <class Group>
    __device__ __forceinline__ bool must_stop(Group& team) {
        if (!has_stopped && team.lane() == 0 && timer.has_run_out()) has_stopped = is_interrupted(status, interrupted);
        return has_stopped = team.total(has_stopped, [](bool a, bool b) { return a || b; });
    }

    template <class Group> __device__ __forceinline__ bool must_stop(Group&& team) { return must_stop(team); }
};

//: Trips
// Steps through the trips of several loops, as if they were one, with no division after the first.
template <class T, int N>
struct Trips {
    T at[N], steps[N], sizes[N];

    __device__ __forceinline__ Trips(u32 first, u32 step, const T (&extents)[N]) {
        bool is_empty = false;
        #pragma unroll
        for (int n = N - 1; n > 0; --n) {
            sizes[n] = extents[n], is_empty |= extents[n] <= 0;
            const u32 size = extents[n] <= 0 || extents[n] > T(1 << 30) ? 1 << 30 : extents[n];
            at[n] = first % size, first /= size;
            steps[n] = step % size, step /= size;
        }
        at[0] = first, steps[0] = step, sizes[0] = is_empty ? 0 : extents[0];
    }

    __device__ __forceinline__ bool go_on() const { return at[0] < sizes[0]; }

    __device__ __forceinline__ void advance() {
        bool carry = false;
        #pragma unroll
        for (int n = N - 1; n > 0; --n) {
            at[n] += steps[n] + carry;
            carry = at[n] >= sizes[n];
            at[n] -= carry ? sizes[n] : 0;
        }
        at[0] += steps[0] + carry;
    }
};
