// The words in the host's memory through which a kernel reports a fault, and is told to stop.

//: Status
struct Status {
    u32 fault, must_stop;
    static __device__ volatile Status& at(const u32* words) { return *(volatile Status*)words; }
};

//: Check
// It reports after the last lane, because no later load could move above that store.
template <class Truth, int N>
struct Check {
    Truth all_hold = true;
    const u32* status = nullptr;
    u32 fault = 0;
    __device__ __forceinline__ Truth next(Truth holds, const u32* to, u32 number) {
        all_hold &= holds, status = to, fault = number;
        return holds;
    }
    __device__ __forceinline__ ~Check() {
        if (!all_hold) Status::at(status).fault = fault;
    }
};

//: is_interrupted
__device__ inline bool is_interrupted(const u32* status, u32 fault) {
    if (!read_stop_flag(Status::at(status).must_stop)) return false;
    Status::at(status).fault = fault;
    return true;
}

//: steps_until
template <class T, class End>
__device__ __forceinline__ int steps_until(T counter, End end, int most) {
    const u64 left = counter < end ? u64(end) - u64(counter) : 0;
    return left < most ? left : most;
}
