/* The passes that the interpreter makes over every tensor. half.py has a NumPy twin of each. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#define VECTORISED __attribute__((target("avx2,f16c")))

int half_supported(void) { return __builtin_cpu_supports("avx2"); /* F16C is older */ }

VECTORISED void half_widen(const uint16_t *in, float *out, size_t n) {
    size_t i = 0;
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(in + i))));
    for (; i < n; i++) out[i] = _cvtsh_ss(in[i]);
}

VECTORISED void half_round(const float *in, float *out, size_t n) {
    size_t i = 0;
    for (; i + 8 <= n; i += 8) {
        __m128i narrow = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(narrow));
    }
    for (; i < n; i++) out[i] = _cvtsh_ss(_cvtss_sh(in[i], _MM_FROUND_TO_NEAREST_INT));
}

#else /* Arm has the type itself. Elsewhere the build fails, and NumPy takes over. */
#define VECTORISED

int half_supported(void) { return 1; }

void half_widen(const __fp16 *in, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = in[i];
}

void half_round(const float *in, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = (__fp16)in[i];
}
#endif

/* Horner's rule, with the coefficients of the highest power first. */
static inline float polynomial(float x, const float *coefficients, int count) {
    float sum = coefficients[0];
#pragma GCC unroll 8
    for (int k = 1; k < count; k++) sum = sum * x + coefficients[k];
    return sum;
}

/* `terms` is half.py's rational approximation: 7 coefficients above the line, then 5 below. */
VECTORISED void half_erf(const float *in, float *restrict out, size_t n,
                         const float *restrict terms) {
    for (size_t i = 0; i < n; i++) {
        float x = in[i] > 4.0f ? 4.0f : in[i] < -4.0f ? -4.0f : in[i];
        float y = x * polynomial(x * x, terms, 7) / polynomial(x * x, terms + 7, 5);
        out[i] = y > 1.0f ? 1.0f : y < -1.0f ? -1.0f : y;
    }
}

enum { LANES = 8, BLOCK = 4096 };
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t masks __attribute__((vector_size(4 * LANES)));
#define CHOOSE(mask, a, b) ((floats)(((masks)(a) & (mask)) | ((masks)(b) & ~(mask))))

#define FINITE(x) (((masks)(x) & 0x7fffffff) < 0x7f800000)

typedef struct {
    floats low, high, signal, noise;
    masks lost_a, lost_b, unlike; /* counts */
} Tally;

VECTORISED static inline void tally_carefully(Tally *t, floats x, floats y) {
    floats zero = {0};
    masks known = FINITE(x), both = known & FINITE(y);
    t->low = CHOOSE(known & (x < t->low), x, t->low);
    t->high = CHOOSE(known & (x > t->high), x, t->high);
    t->signal += CHOOSE(both, x * x, zero);
    t->noise += CHOOSE(both, (x - y) * (x - y), zero);
    t->lost_a -= ~known, t->lost_b -= ~FINITE(y); /* a true lane is -1 */
    t->unlike -= ~(both | (x == y) | ((x != x) & (y != y)));
}

/* Tallies as if every value were finite, and returns whether that held. */
VECTORISED static inline int tally_quickly(Tally *tally, const float *a, const float *b, size_t n) {
    Tally t = *tally;
    for (size_t i = 0; i < n; i += LANES) {
        floats x, y;
        memcpy(&x, a + i, sizeof x), memcpy(&y, b + i, sizeof y);
        t.low = CHOOSE(x < t.low, x, t.low), t.high = CHOOSE(x > t.high, x, t.high);
        t.signal += x * x, t.noise += (x - y) * (x - y);
    }
    for (int k = 0; k < LANES; k++)
        if (!isfinite(t.signal[k] + t.noise[k])) return 0;
    *tally = t;
    return 1;
}

/* The figures of half.py's `compare`, in its order. `out` starts as zeros. */
VECTORISED void half_compare(const float *a, const float *b, size_t n, double *out) {
    out[0] = INFINITY, out[1] = -INFINITY;
    for (size_t start = 0; start < n; start += BLOCK) {
        size_t count = n - start < BLOCK ? n - start : BLOCK, i = count - count % LANES;
        Tally t = {.low = (floats){0} + INFINITY, .high = (floats){0} - INFINITY};
        if (!tally_quickly(&t, a + start, b + start, i)) i = 0;
        for (; i < count; i += LANES) {
            floats x = (floats){0} + NAN, y = x; /* padding, which is taken off the counts */
            if (count - i >= LANES) {
                memcpy(&x, a + start + i, sizeof x), memcpy(&y, b + start + i, sizeof y);
            } else {
                for (size_t k = i; k < count; k++) x[k - i] = a[start + k], y[k - i] = b[start + k];
                out[4] -= LANES - (count - i), out[5] -= LANES - (count - i);
            }
            tally_carefully(&t, x, y);
        }
        for (int k = 0; k < LANES; k++) {
            if (t.low[k] < out[0]) out[0] = t.low[k];
            if (t.high[k] > out[1]) out[1] = t.high[k];
            out[2] += t.signal[k], out[3] += t.noise[k];
            out[4] += t.lost_a[k], out[5] += t.lost_b[k], out[6] += t.unlike[k];
        }
    }
}
