/* The passes of the elementwise datapath. datapath.py has a NumPy twin of each. */

#include <stddef.h>

#include "portable.h"

INLINE uint32_t overflowed(uint32_t magnitude) {
    return choose(below(magnitude, BEYOND_HALF), magnitude, INFINITE);
}

INLINE uint32_t load(uint32_t bits) {
    uint32_t magnitude = bits & MAGNITUDE;
    uint32_t number = overflowed(round_half(magnitude)) | (bits & SIGN);
    return choose(below(INFINITE, magnitude), INFINITE, number);
}

INLINE uint32_t store(uint32_t bits) {
    uint32_t magnitude = bits & MAGNITUDE, rounded = (magnitude + (SPARE + 1) / 2) & ~SPARE;
    /* The lowest bit makes a tie round up, and is too small to change anything else. */
    uint32_t subnormal = bits_of(float_of(rounded | (rounded != 0)) + 0.5f - 0.5f);
    rounded = choose(below(rounded, MIN_NORMAL), subnormal, overflowed(rounded));
    return choose(below(INFINITE, magnitude) | (rounded == 0), 0, rounded | (bits & SIGN));
}

INLINE uint32_t shorten(uint32_t bits) {
    return choose(below(INFINITE, bits & MAGNITUDE), 0, round_even(bits));
}

/* The fp16 bit pattern of a value as `load` gives it. */
INLINE int32_t pattern(uint32_t bits) {
    uint32_t loaded = load(bits), magnitude = loaded & MAGNITUDE;
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
    uint32_t normal = choose(magnitude == INFINITE, 0x7c00, (magnitude >> 13) - (112u << 10));
    uint32_t sign = (loaded & SIGN) >> 16;
    return (int32_t)(choose(below(magnitude, MIN_NORMAL), subnormal, normal) | sign);
}

/* Defines `datapath_NAME`, which sets `out[i]` to an expression of `x`, the bits of `in[i]`. */
#define PASS(name, expression)                                                                     \
    INLINE void name##_all(const uint32_t *in, uint32_t *restrict out, size_t n,                   \
                           const uint32_t *table) {                                                \
        (void)table;                                                                               \
        for (size_t i = 0; i < n; i++) {                                                           \
            uint32_t x = in[i];                                                                    \
            out[i] = (expression);                                                                 \
        }                                                                                          \
    }                                                                                              \
    FAST static void name##_fast(const uint32_t *in, uint32_t *out, size_t n,                      \
                                 const uint32_t *table) {                                          \
        name##_all(in, out, n, table);                                                             \
    }                                                                                              \
    void datapath_##name(const uint32_t *in, uint32_t *out, size_t n, const uint32_t *table) {     \
        if (HAS_FAST) name##_fast(in, out, n, table);                                              \
        else name##_all(in, out, n, table);                                                        \
    }

PASS(load, load(x))
PASS(store, store(x))
PASS(shorten, shorten(x))
PASS(look_up, table[pattern(x)])
