/* What both libraries need: the bits of a float, and a choice of instruction set at run time. */

#ifndef ANESCOPE_PORTABLE_H
#define ANESCOPE_PORTABLE_H

#include <stdint.h>
#include <string.h>

/* An INLINE body is compiled twice: into a FAST function, and into a plain one for the x86
 * processors that lack AVX2. Every aarch64 processor has NEON and a fused multiply-add. */
#define INLINE static inline __attribute__((always_inline))
#if defined(__x86_64__)
#define FAST __attribute__((target("avx2,fma")))
#define HAS_FAST (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#else
#define FAST
#define HAS_FAST 1
#endif

#define SIGN 0x80000000u
#define MAGNITUDE 0x7fffffffu
#define INFINITE 0x7f800000u
#define BEYOND_HALF 0x47800000u /* 65536 */
#define MIN_NORMAL 0x38800000u  /* 2^-14 */
#define SPARE 0x1fffu           /* the 13 bits that a float has and an fp16 lacks */

INLINE uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* `condition ? a : b` with no branch, which would stop a loop from vectorising. */
INLINE uint32_t choose(int condition, uint32_t a, uint32_t b) {
    uint32_t mask = -(uint32_t)condition;
    return (a & mask) | (b & ~mask);
}

/* Magnitudes order as their bits do, and only the signed comparison is one instruction. */
INLINE int below(uint32_t a, uint32_t b) { return (int32_t)a < (int32_t)b; }

/* To 11 significant bits, ties to even. */
INLINE uint32_t round_even(uint32_t bits) {
    return (bits + (SPARE >> 1) + (bits >> 13 & 1)) & ~SPARE;
}

/* A magnitude as IEEE fp16 would hold it, except that nothing overflows. Floats from 0.5 to 1
 * are spaced as fp16's subnormals are, so adding 0.5 rounds to that grid. */
INLINE uint32_t round_half(uint32_t magnitude) {
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f - 0.5f);
    return choose(below(magnitude, MIN_NORMAL), subnormal, round_even(magnitude));
}

#endif
