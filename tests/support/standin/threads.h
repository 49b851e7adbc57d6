// What CUDA C++ gives a kernel, on one host thread. A block's threads are coroutines that take turns at each barrier.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__ static
#define __device__ static
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct { unsigned x; } blockIdx, threadIdx;
static ucontext_t scheduler, members[256];
static char stacks[256][1 << 16];
static void **given;

template <class To, class From> static To same_bits(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
#define __uint_as_float same_bits<float, unsigned>
#define __float_as_uint same_bits<unsigned, float>
#define __longlong_as_double same_bits<double, long long>
#define __double_as_longlong same_bits<long long, double>
template <class T, class U> static T atomicCAS(T *at, U old, U wanted) { T seen = *at; if (seen == old) *at = wanted; return seen; }
template <class T> static void atomicAdd(T *at, T term) { *at += term; }
static void __syncthreads() { swapcontext(&members[threadIdx.x], &scheduler); }

// Blocks and threads run last first, so that nothing can count on their order.
static void run(void (*thread)(), bool has_barriers, unsigned blocks, void **parameters) {
    static void (*body)();
    static int finished;
    given = parameters, body = thread;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (threadIdx.x = 256; threadIdx.x--;) {
            if (!has_barriers) { thread(); continue; }
            ucontext_t *member = &members[threadIdx.x];
            getcontext(member);
            member->uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]}, member->uc_link = &scheduler;
            makecontext(member, +[] { body(), finished++; }, 0);
        }
        for (finished = 0; has_barriers && !finished;) {
            for (threadIdx.x = 256; threadIdx.x--;) swapcontext(&scheduler, &members[threadIdx.x]);
            if (finished % 256) __builtin_trap();  // some threads skipped a barrier
        }
    }
}

#define ENTRY(name, has_barriers) extern "C" void run_##name(unsigned blocks, void **parameters) { \
    run([] { name(*(i64 **)given[0], *(i64 **)given[1], *(name##_words *)given[2]); }, has_barriers, blocks, parameters); }
