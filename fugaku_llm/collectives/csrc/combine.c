/* Copying and arithmetic on what arrives. The results are PyTorch's. */
#include <string.h>

#include "link.h"

/* Less than this does not repay waking a team. Shares end on A64FX's cache lines. */
enum { SHARED_OUT_FROM = 128 << 10, LINE = 256 };

size_t fc_item_bytes(int64_t type)
{
    static const size_t bytes[] = {4, 8, 2, 2, 8, 4, 1, 2, 1};
    return bytes[type];
}

static inline float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float from_bfloat(uint16_t bits) { return float_of((uint32_t)bits << 16); }

static inline uint16_t to_bfloat(float value)
{
    uint32_t bits = bits_of(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* By hand, since GCC has _Float16 on x86 only from version 12. */
static inline float from_half(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, size = bits & 0x7fff;
    if (size < 0x400)
        return float_of(sign | bits_of(size * 0x1p-24f));
    return float_of(sign | ((size << 13) + ((size < 0x7c00 ? 112u : 224u) << 23)));
}

static inline uint16_t to_half(float value)
{
    uint32_t sign = bits_of(value) >> 16 & 0x8000, size = bits_of(value) & 0x7fffffff;
    if (size >= bits_of(65520.f))
        return sign | (value != value ? 0x7e00 : 0x7c00);
    if (size < bits_of(0x1p-14f)) /* Next to 0.5, a float's last bit is a subnormal half's. */
        return sign | (bits_of(float_of(size) + 0.5f) - bits_of(0.5f));
    return sign | (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}

#define SAME(x) (x)

#define EACH(stored, wide, load, store, result)                                                    \
    _Pragma("omp simd") for (size_t i = 0; i < bytes / sizeof(stored); i++)                        \
    {                                                                                              \
        wide a = load(((const stored *)first)[i]), b = load(((const stored *)second)[i]);          \
        ((stored *)own)[i] = store(result);                                                        \
    }                                                                                              \
    break

#define ARITHMETIC(...)                                                                            \
    case FC_SUM: EACH(__VA_ARGS__, a + b);                                                         \
    case FC_PRODUCT: EACH(__VA_ARGS__, a * b);                                                     \
    case FC_MAX: EACH(__VA_ARGS__, a < b || b != b ? b : a);                                       \
    case FC_MIN: EACH(__VA_ARGS__, b < a || b != b ? b : a)

#define BITWISE(...)                                                                               \
    case FC_AND: EACH(__VA_ARGS__, a & b);                                                         \
    case FC_OR: EACH(__VA_ARGS__, a | b);                                                          \
    case FC_XOR: EACH(__VA_ARGS__, a ^ b)

#define REAL(...)                                                                                  \
    switch (call->operation) { ARITHMETIC(__VA_ARGS__); }                                          \
    break

#define WHOLE(type)                                                                                \
    switch (call->operation) {                                                                     \
        ARITHMETIC(type, type, SAME, SAME);                                                        \
        BITWISE(type, type, SAME, SAME);                                                           \
    }                                                                                              \
    break

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
__attribute__((target_clones("avx2", "default")))
#endif
static void combine(const fc_call *call, void *own, const void *other, size_t bytes, bool own_first)
{
    const void *first = own_first ? own : other, *second = own_first ? other : own;
    switch (call->type) {
    case FC_FLOAT32: REAL(float, float, SAME, SAME);
    case FC_FLOAT64: REAL(double, double, SAME, SAME);
    case FC_BFLOAT16: REAL(uint16_t, float, from_bfloat, to_bfloat);
    case FC_FLOAT16: REAL(uint16_t, float, from_half, to_half);
    case FC_INT64: WHOLE(int64_t);
    case FC_INT32: WHOLE(int32_t);
    case FC_UINT8: WHOLE(uint8_t);
    case FC_INT16: WHOLE(int16_t);
    case FC_INT8: WHOLE(int8_t);
    }
}

static size_t edge(size_t bytes, int share, int shares)
{
    return share == shares ? bytes : bytes / LINE * share / shares * LINE;
}

/* Always the whole team: OpenMP ends the threads that a smaller one leaves out. */
void fc_combine(const fc_call *call, char *own, const char *other, size_t bytes, bool own_first,
                int threads)
{
    if (threads == 1 || bytes < SHARED_OUT_FROM) {
        combine(call, own, other, bytes, own_first);
        return;
    }
#pragma omp parallel for num_threads(threads)
    for (int share = 0; share < threads; share++) {
        size_t start = edge(bytes, share, threads), stop = edge(bytes, share + 1, threads);
        combine(call, own + start, other + start, stop - start, own_first);
    }
}

void fc_copy(char *target, const char *source, size_t bytes, int threads)
{
    if (threads == 1 || bytes < SHARED_OUT_FROM) {
        memcpy(target, source, bytes);
        return;
    }
#pragma omp parallel for num_threads(threads)
    for (int share = 0; share < threads; share++) {
        size_t start = edge(bytes, share, threads), stop = edge(bytes, share + 1, threads);
        memcpy(target + start, source + start, stop - start);
    }
}
