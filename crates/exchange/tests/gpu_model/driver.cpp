// A strict model of the CUDA driver, which runs the kernels' own source on the CPU.
//
// Work on a stream is put off until a wait leaves no choice, so a missing wait leaves stale data.
// Device addresses are not the host's, and each access is checked for bounds and alignment.
// A misuse aborts.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "the GPU model needs %s\n", #condition), abort()))

static char *resolve(unsigned long long address, size_t len, size_t alignment);
static struct { unsigned x; } gridDim, blockDim, blockIdx, threadIdx;
#define __device__
#define __global__
#define DEVICE_POINTER(address, size) resolve(address, size, size)
#include "../../src/cuda/kernels.cu"

enum { SUCCESS = 0, INVALID_VALUE = 1, NO_DEVICE = 100, NOT_FOUND = 500, LAUNCH_FAILED = 719 };
enum { COMPUTE_MAJOR = 75, COMPUTE_MINOR = 76, MEMORY_POOLS = 115 };

struct Queue {
    std::deque<std::function<void()>> work;
    u64 done = 0;

    u64 end() const { return done + work.size(); }

    void run_to(u64 goal) {
        for (; done < goal; done++) {
            work.front()();
            work.pop_front();
        }
    }
};

// What an event has captured.
struct Mark {
    Queue *queue = nullptr;
    u64 end = 0;

    void reach() const { if (queue) queue->run_to(end); }
};

static std::mutex turn;
static std::deque<Queue> queues(1);
static std::map<u64, std::vector<char>> memory;
static std::map<const char *, size_t> pinned;
static u64 next_address = 1ull << 60;
static thread_local void *current;
static thread_local bool launches_fail;

static char *resolve(u64 address, size_t len, size_t alignment) {
    auto after = memory.upper_bound(address);
    REQUIRE(after != memory.begin() && address % alignment == 0);
    auto &[base, bytes] = *--after;
    REQUIRE(address + len <= base + bytes.size());
    return bytes.data() + (address - base);
}

static bool is_pinned(const char *host, size_t len) {
    auto after = pinned.upper_bound(host);
    return after != pinned.begin() && (--after, host + len <= after->first + after->second);
}

static Queue &queue(Queue *stream) { return stream ? *stream : queues[0]; }

template <typename Job, void kernel(Job)> static std::function<void()> bind(unsigned grid, unsigned block, void *job) {
    return [=, job = *(Job *)job] {
        gridDim.x = grid, blockDim.x = block;
        for (blockIdx.x = grid; blockIdx.x--;)
            for (threadIdx.x = block; threadIdx.x--;) kernel(job);
    };
}
using Kernel = decltype(&bind<Copy, copy_values>);

// A call that needs no context, and one that needs the thread to have one.
#define GLOBAL(name, parameters, ...) \
    extern "C" int name parameters { std::lock_guard lock(turn); __VA_ARGS__; return SUCCESS; }
#define CALL(name, parameters, ...) GLOBAL(name, parameters, REQUIRE(current); __VA_ARGS__)

GLOBAL(model_fail_launches, (bool fail), launches_fail = fail)

GLOBAL(cuInit, (unsigned flags), REQUIRE(flags == 0);
    if (const char *visible = getenv("CUDA_VISIBLE_DEVICES"); visible && !*visible) return NO_DEVICE)
GLOBAL(cuGetErrorString, (int error, const char **text), *text = error == NO_DEVICE ? "no device" : "a fault of the model")
GLOBAL(cuDeviceGetCount, (int *count), *count = 1)
GLOBAL(cuDeviceGet, (int *device, int ordinal), REQUIRE(ordinal == 0); *device = 0)
GLOBAL(cuDeviceGetAttribute, (int *value, int which, int),
    *value = std::map<int, int>{{COMPUTE_MAJOR, 9}, {COMPUTE_MINOR, 0}, {MEMORY_POOLS, 1}}.at(which))
GLOBAL(cuDevicePrimaryCtxRetain, (void **context, int), *context = &queues)
GLOBAL(cuDevicePrimaryCtxRelease_v2, (int))
GLOBAL(cuCtxGetCurrent, (void **context), *context = current)
GLOBAL(cuCtxSetCurrent, (void *context), current = context)
CALL(cuCtxSynchronize, (), for (Queue &each : queues) each.run_to(each.end()))

CALL(cuModuleLoadData, (void **module, const char *image), REQUIRE(!memcmp(image, "\177ELF", 4)); *module = &turn)
CALL(cuModuleUnload, (void *))
CALL(cuModuleGetFunction, (Kernel *kernel, void *, const char *name),
    if (!strcmp(name, "copy_values")) *kernel = bind<Copy, copy_values>;
    else if (!strcmp(name, "reduce_values")) *kernel = bind<Reduce, reduce_values>;
    else return NOT_FOUND)
CALL(cuLaunchKernel, (Kernel kernel, unsigned grid, unsigned grid_y, unsigned grid_z, unsigned block, unsigned block_y,
        unsigned block_z, unsigned shared, Queue *stream, void **arguments, void **extra),
    REQUIRE(grid > 0 && block > 0 && block <= 1024 && grid_y * grid_z * block_y * block_z == 1 && !shared && !extra);
    if (launches_fail) return LAUNCH_FAILED;
    // Fewer blocks than asked for, so that short copies loop over the grid as long ones do.
    queue(stream).work.push_back(kernel(std::min(grid, 2u), block, arguments[0])))

CALL(cuStreamCreate, (Queue **stream, unsigned), *stream = &queues.emplace_back())
CALL(cuStreamDestroy_v2, (Queue *))
CALL(cuStreamSynchronize, (Queue *stream), queue(stream).run_to(queue(stream).end()))
CALL(cuStreamWaitEvent, (Queue *stream, Mark *event, unsigned), queue(stream).work.push_back([mark = *event] { mark.reach(); }))
CALL(cuLaunchHostFunc, (Queue *stream, void (*function)(void *), void *data), queue(stream).work.push_back([=] { function(data); }))
CALL(cuEventCreate, (Mark **event, unsigned), *event = new Mark)
CALL(cuEventDestroy_v2, (Mark *event), delete event)
CALL(cuEventRecord, (Mark *event, Queue *stream), *event = {&queue(stream), queue(stream).end()})
GLOBAL(cuEventSynchronize, (Mark *event), event->reach())

// The memory exists from its turn on the stream until that of its freeing.
CALL(cuMemAllocAsync, (u64 *address, size_t len, Queue *stream),
    if (len == 0) return INVALID_VALUE;
    *address = next_address;
    next_address += (len + 511) / 256 * 256;
    queue(stream).work.push_back([base = *address, len] { memory[base].assign(len, 0x5a); }))
GLOBAL(cuMemFreeAsync, (u64 address, Queue *stream), queue(stream).work.push_back([=] { REQUIRE(memory.erase(address)); }))
CALL(cuMemHostAlloc, (char **host, size_t len, unsigned flags),
    REQUIRE(len > 0 && flags == 0);
    pinned[*host = (char *)memset(malloc(len), 0xa5, len)] = len)
CALL(cuMemFreeHost, (char *host), REQUIRE(pinned.erase(host)); free(host))

// Pageable memory is read, or written, before the call returns. Pinned memory is not.
CALL(cuMemcpyHtoDAsync_v2, (u64 to, const char *from, size_t len, Queue *stream),
    auto early = is_pinned(from, len) ? nullptr : std::make_shared<std::vector<char>>(from, from + len);
    queue(stream).work.push_back([=] { memcpy(resolve(to, len, 1), early ? early->data() : from, len); }))
CALL(cuMemcpyDtoHAsync_v2, (char *to, u64 from, size_t len, Queue *stream),
    queue(stream).work.push_back([=] { memcpy(to, resolve(from, len, 1), len); });
    if (!is_pinned(to, len)) queue(stream).run_to(queue(stream).end()))
CALL(cuMemcpyDtoDAsync_v2, (u64 to, u64 from, size_t len, Queue *stream),
    if (static bool is_told; !std::exchange(is_told, true)) fputs("this process copies on the device\n", stderr);
    queue(stream).work.push_back([=] { memcpy(resolve(to, len, 1), resolve(from, len, 1), len); }))
