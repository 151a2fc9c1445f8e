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

/* The figures of half.py's `compare`, in its order. */
VECTORISED void half_compare(const float *a, const float *b, size_t n, double *out) {
    floats zero = {0}, low = zero + INFINITY, high = -low;
    for (size_t i = 0; i < n;) {
        floats signal = zero, noise = zero;
        masks lost_a = {0}, lost_b = {0}, unlike = {0}; /* a true lane is -1 */
        for (size_t end = n - i < BLOCK ? n : i + BLOCK; i < end; i += LANES) {
            floats x, y;
            if (end - i >= LANES) {
                memcpy(&x, a + i, sizeof x), memcpy(&y, b + i, sizeof y);
            } else { /* pad the tail with NaN on both sides, and take those off the counts */
                for (size_t k = 0; k < LANES; k++)
                    x[k] = i + k < end ? a[i + k] : NAN, y[k] = i + k < end ? b[i + k] : NAN;
                out[4] -= LANES - (end - i), out[5] -= LANES - (end - i);
            }
            masks known = FINITE(x), both = known & FINITE(y);
            low = CHOOSE(known & (x < low), x, low);
            high = CHOOSE(known & (x > high), x, high);
            signal += CHOOSE(both, x * x, zero);
            noise += CHOOSE(both, (x - y) * (x - y), zero);
            lost_a -= ~known, lost_b -= ~FINITE(y);
            unlike -= ~(both | (x == y) | ((x != x) & (y != y)));
        }
        for (int k = 0; k < LANES; k++) {
            out[2] += signal[k], out[3] += noise[k];
            out[4] += lost_a[k], out[5] += lost_b[k], out[6] += unlike[k];
        }
    }
    out[0] = INFINITY, out[1] = -INFINITY;
    for (int k = 0; k < LANES; k++) out[0] = fmin(out[0], low[k]), out[1] = fmax(out[1], high[k]);
}
