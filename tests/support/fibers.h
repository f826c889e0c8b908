// Enough of CUDA for a compiled loop to run on the CPU, with a fiber for each thread.
//
// A thread runs until it has to wait, and the order of the threads is shuffled at each turn. So a
// missing barrier gives a wrong result, and a barrier that not all reach ends the process.

// C++'s own headers would take several times as long to compile as a kernel does.
#include <cstdlib>
#include <ucontext.h>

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
struct Meeting { long place; unsigned mask, arrived, round; };
struct Fiber {
    ucontext_t context;
    Meeting* meeting;
    unsigned round, word;
    bool is_done;
};

static Position threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler;
static Fiber* all;
static Meeting* meetings;  // A hash table, in which a mask of 0 marks a free entry.
static size_t meeting_count;
static void (*kernel)(const void*);
static const void* argument;

static Fiber& fiber(unsigned thread) { return all[blockIdx.x * blockDim.x + thread]; }

static void meet(long place, unsigned mask, unsigned count) {
    Fiber& self = fiber(threadIdx.x);
    size_t at = (place * 40503 + mask * 2654435761ul) % meeting_count;
    while (meetings[at].mask && (meetings[at].place != place || meetings[at].mask != mask)) at = (at + 1) % meeting_count;
    Meeting& meeting = meetings[at];
    meeting.place = place, meeting.mask = mask;
    self.meeting = &meeting, self.round = meeting.round;
    if (++meeting.arrived == count) meeting.arrived = 0, ++meeting.round;
    swapcontext(&self.context, &scheduler);
}

static void __syncwarp(unsigned mask) { meet(blockIdx.x * 64 + threadIdx.x / 32, mask, __builtin_popcount(mask)); }
static void __syncthreads() { meet(blockIdx.x * 64 + 63, ~0u, blockDim.x); }
static void wait_for_cluster() { meet(-1, ~0u, blockDim.x * gridDim.x); }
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

// Calls `visit` with the numbers below `count`, in a new order each time.
template <class Visit>
static void in_any_order(unsigned count, unsigned long& seed, Visit visit) {
    unsigned order[count];
    for (unsigned n = 0; n < count; ++n) {
        seed = seed * 48271 % 2147483647;
        order[n] = n, order[n] = order[seed % (n + 1)], order[seed % (n + 1)] = n;
    }
    for (unsigned n = 0; n < count; ++n) visit(order[n]);
}

static void launch(unsigned blocks, unsigned threads, void (*body)(const void*), const void* given) {
    const size_t stack_bytes = 64 << 10, count = blocks * threads;
    char* const stacks = (char*)malloc(stack_bytes * count);
    gridDim.x = blocks, blockDim.x = threads, kernel = body, argument = given;
    all = (Fiber*)calloc(count, sizeof(Fiber));
    meetings = (Meeting*)calloc(meeting_count = 8 * count + 1, sizeof(Meeting));
    for (size_t n = 0; n < count; ++n) {
        ucontext_t& context = all[n].context;
        getcontext(&context);
        context.uc_stack = {&stacks[n * stack_bytes], 0, stack_bytes}, context.uc_link = &scheduler;
        makecontext(&context, [] { kernel(argument), fiber(threadIdx.x).is_done = true; }, 0);
    }
    unsigned long seed = 1;
    const auto run_block = [&] {
        bool has_run = false;
        in_any_order(threads, seed, [&](unsigned thread) {
            Fiber& next = fiber(threadIdx.x = thread);
            if (next.is_done || (next.meeting && next.meeting->round == next.round)) return;
            swapcontext(&scheduler, &next.context), has_run = true;
        });
        return has_run;
    };
    for (bool has_run = true; has_run;) {
        has_run = false;
        in_any_order(blocks, seed, [&](unsigned block) {
            for (blockIdx.x = block; run_block();) has_run = true;
        });
    }
    for (size_t n = 0; n < count; ++n) {
        if (!all[n].is_done) abort();
    }
    free(stacks), free(all), free(meetings);
}

}

using namespace fibers;
