// The kernels that pack, unpack and reduce. NVRTC compiles them, so they include no header.
// `kernels.rs` declares the same arguments.

// The tests' model of a GPU checks every access through this.
#ifndef DEVICE_POINTER
#define DEVICE_POINTER(address, size) (address)
#endif

typedef unsigned long long u64;

template <typename T> __device__ T &at(u64 address, u64 index = 0) {
    return *(T *)DEVICE_POINTER(address + index * sizeof(T), sizeof(T));
}

__device__ u64 first_item() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ u64 all_threads() { return (u64)gridDim.x * blockDim.x; }

const u64 TILE = 512;

// A packed stream in memory: levels `pitch` apart, each of `level_len` bytes that lie as the tables
// of `tiles.rs` say. With no table of blocks it is contiguous.
struct Stream {
    u64 base, blocks, tiles, level_len, width, pitch;

    __device__ u64 address(u64 position) const {
        if (blocks == 0) return base + position;
        u64 level = position < level_len ? 0 : position / level_len, origin = base + level * pitch;
        position -= level * level_len;
        u64 tile = tiles ? at<u64>(tiles, position / TILE) : 0;
        if (tile % 2) return origin + tile / 2 + position % TILE;
        u64 block = position / width;
        return origin + at<u64>(blocks, block - tile / 2) + (position - block * width);
    }
};

// Bytes `start..end` of the streams, in words that divide every address and length.
struct Copy {
    Stream to, from;
    u64 start, end, word;
};

struct alignas(16) Wide {
    u64 halves[2];
};

// Neighbouring threads take neighbouring words, so a run is a coalesced block copy.
template <typename Word> __device__ void copy_words(const Copy &job) {
    for (u64 word = job.start / sizeof(Word) + first_item(); word < job.end / sizeof(Word); word += all_threads())
        at<Word>(job.to.address(word * sizeof(Word))) = at<Word>(job.from.address(word * sizeof(Word)));
}

extern "C" __global__ void copy_values(Copy job) {
    switch (job.word) {
    case 16: return copy_words<Wide>(job);
    case 8: return copy_words<u64>(job);
    case 4: return copy_words<unsigned>(job);
    case 2: return copy_words<unsigned short>(job);
    default: return copy_words<unsigned char>(job);
    }
}

enum Type { I8, I16, I32, I64, U8, U16, U32, U64, F32, F64 };
enum Op { MIN, MAX, SUM, PRODUCT, AND, OR, XOR, BIT_AND, BIT_OR, BIT_XOR, REPLACE, NO_OP };

// On each level, target `i` is the element of `field` at byte `targets[i]`. It takes the elements
// of `values` at `slots[ends[i - 1]..ends[i]]` in turn, where `ends[-1]` is 0.
struct Reduce {
    u64 field, pitch, values, level_len, levels, targets, ends, slots, count, type, op;
};

// Unsigned arithmetic wraps.
template <typename T> __device__ T combine(u64 op, T a, T b) {
    switch (op) {
    case MIN: return a < b ? a : b;
    case MAX: return a > b ? a : b;
    case SUM: return (u64)a + (u64)b;
    case PRODUCT: return (u64)a * (u64)b;
    case AND: return a && b;
    case OR: return a || b;
    case XOR: return !a != !b;
    case BIT_AND: return a & b;
    case BIT_OR: return a | b;
    case BIT_XOR: return a ^ b;
    case REPLACE: return b;
    default: return a;
    }
}

template <typename To, typename From> __device__ To reinterpret(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// The same bits as the host's reductions give: one NaN for all that are computed, and -0 below +0.
template <typename Float, typename Bits> __device__ Bits combine_floats(u64 op, Bits a, Bits b, Bits nan) {
    if (op == REPLACE || op == NO_OP) return op == REPLACE ? b : a;
    Float x = reinterpret<Float>(a), y = reinterpret<Float>(b);
    if (x != x || y != y) return nan;
    if (op == MIN) return x == y ? a | b : x < y ? a : b;
    if (op == MAX) return x == y ? a & b : x > y ? a : b;
    Float result = op == SUM ? x + y : x * y;
    return result != result ? nan : reinterpret<Bits>(result);
}

// Floats are moved as their bits, which keeps those of a NaN.
struct Single { unsigned bits; };
struct Double { u64 bits; };

__device__ Single combine(u64 op, Single a, Single b) { return {combine_floats<float>(op, a.bits, b.bits, 0x7fc00000u)}; }
__device__ Double combine(u64 op, Double a, Double b) { return {combine_floats<double>(op, a.bits, b.bits, 0x7ff8ull << 48)}; }

// One thread has all of a target's values, so there are no atomics, and the order is fixed.
template <typename T> __device__ void reduce_as(const Reduce &job) {
    for (u64 item = first_item(); item < job.levels * job.count; item += all_threads()) {
        u64 level = item / job.count, i = item - level * job.count;
        T &target = at<T>(job.field + level * job.pitch + at<u64>(job.targets, i));
        T total = target;
        for (u64 next = i ? at<u64>(job.ends, i - 1) : 0, end = at<u64>(job.ends, i); next < end; next++)
            total = combine(job.op, total, at<T>(job.values, level * job.level_len + at<u64>(job.slots, next)));
        target = total;
    }
}

extern "C" __global__ void reduce_values(Reduce job) {
    switch (job.type) {
    case I8: return reduce_as<signed char>(job);
    case I16: return reduce_as<short>(job);
    case I32: return reduce_as<int>(job);
    case I64: return reduce_as<long long>(job);
    case U8: return reduce_as<unsigned char>(job);
    case U16: return reduce_as<unsigned short>(job);
    case U32: return reduce_as<unsigned>(job);
    case U64: return reduce_as<u64>(job);
    case F32: return reduce_as<Single>(job);
    case F64: return reduce_as<Double>(job);
    }
}
