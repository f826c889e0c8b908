// Enough of CUDA for a compiled loop to run on the CPU, with a fiber for each thread.
//
// A thread runs until it has to wait, and the order of the threads is shuffled at each turn. So a
// missing barrier gives a wrong result, and a barrier that not all reach ends the process.

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <ucontext.h>
#include <vector>

#define __device__
#define __host__
#define __global__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __shared__ static  // One block runs at a time, until it waits for the others.
#define memcpy __builtin_memcpy

namespace fibers {

struct Position { unsigned x; };
struct Meeting { unsigned arrived = 0, round = 0; };
struct Fiber {
    ucontext_t context;
    Meeting* meeting = nullptr;
    unsigned round = 0, word = 0;
    bool is_done = false;
};

static Position threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler;
static std::vector<Fiber> all;
static std::map<std::pair<long, unsigned>, Meeting> meetings;
static std::function<void()> kernel;

static Fiber& fiber(unsigned thread) { return all[blockIdx.x * blockDim.x + thread]; }

static void meet(long place, unsigned mask, unsigned count) {
    Fiber& self = fiber(threadIdx.x);
    Meeting& meeting = meetings[{place, mask}];
    self.meeting = &meeting, self.round = meeting.round;
    if (++meeting.arrived == count) meeting.arrived = 0, ++meeting.round;
    swapcontext(&self.context, &scheduler);
}

static void __syncwarp(unsigned mask) { meet(blockIdx.x * 64 + threadIdx.x / 32, mask, __builtin_popcount(mask)); }
static void __syncthreads() { meet(blockIdx.x * 64 + 63, 0, blockDim.x); }
static void wait_for_cluster() { meet(-1, 0, blockDim.x * gridDim.x); }
static void wait_for_grid(unsigned*, unsigned) { wait_for_cluster(); }

static unsigned __shfl_xor_sync(unsigned mask, unsigned word, int distance) {
    fiber(threadIdx.x).word = word;
    __syncwarp(mask);
    word = fiber(threadIdx.x ^ distance).word;
    __syncwarp(mask);
    return word;
}

static unsigned char* memory_on_chip() {
    alignas(16) static unsigned char bytes[1 << 18];
    return bytes;
}

// The threads of a warp are never together by chance.
static unsigned __activemask() { return 1u << threadIdx.x % 32; }
static bool __all_sync(unsigned, bool) { abort(); }
template <class T> static T __shfl_sync(unsigned, T, int) { abort(); }

static void launch(unsigned blocks, unsigned threads, std::function<void()> body) {
    const size_t stack_bytes = 64 << 10;
    const std::unique_ptr<char[]> stacks(new char[stack_bytes * blocks * threads]);
    gridDim.x = blocks, blockDim.x = threads, kernel = body;
    all.assign(blocks * threads, Fiber()), meetings.clear();
    for (size_t n = 0; n < all.size(); ++n) {
        ucontext_t& context = all[n].context;
        getcontext(&context);
        context.uc_stack = {&stacks[n * stack_bytes], 0, stack_bytes}, context.uc_link = &scheduler;
        makecontext(&context, [] { kernel(), fiber(threadIdx.x).is_done = true; }, 0);
    }
    std::minstd_rand random;
    const auto shuffled = [&](unsigned count) {
        std::vector<unsigned> order(count);
        for (unsigned n = 0; n < count; ++n) order[n] = n;
        std::shuffle(order.begin(), order.end(), random);
        return order;
    };
    const auto run_block = [&] {
        bool has_run = false;
        for (unsigned thread : shuffled(threads)) {
            Fiber& next = fiber(threadIdx.x = thread);
            if (next.is_done || (next.meeting && next.meeting->round == next.round)) continue;
            swapcontext(&scheduler, &next.context), has_run = true;
        }
        return has_run;
    };
    for (bool has_run = true; has_run;) {
        has_run = false;
        for (unsigned block : shuffled(blocks)) {
            for (blockIdx.x = block; run_block();) has_run = true;
        }
    }
    for (const Fiber& each : all) {
        if (!each.is_done) abort();
    }
}

}

using namespace fibers;
