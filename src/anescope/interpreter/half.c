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

/* Fills `out` with the least and the greatest of `a`, the sum of its squares, and the sum of the
 * squares of `a - b`. A sum that is not finite tells the caller to look more closely. */
VECTORISED void half_compare(const float *a, const float *b, size_t n, double *out) {
    floats low = (floats){0} + INFINITY, high = -low;
    double signal = 0, noise = 0;
    size_t i = 0;
    while (i + LANES <= n) {
        floats squares = {0}, misses = {0};
        for (size_t end = n - i < BLOCK ? n : i + BLOCK; i + LANES <= end; i += LANES) {
            floats x, y;
            memcpy(&x, a + i, sizeof x);
            memcpy(&y, b + i, sizeof y);
            low = CHOOSE(x < low, x, low);
            high = CHOOSE(x > high, x, high);
            squares += x * x;
            misses += (x - y) * (x - y);
        }
        for (int k = 0; k < LANES; k++) signal += squares[k], noise += misses[k];
    }
    double least = INFINITY, greatest = -INFINITY;
    for (int k = 0; k < LANES; k++) least = fmin(least, low[k]), greatest = fmax(greatest, high[k]);
    for (; i < n; i++) {
        double x = a[i], miss = x - b[i];
        least = fmin(least, x), greatest = fmax(greatest, x);
        signal += x * x, noise += miss * miss;
    }
    out[0] = least, out[1] = greatest, out[2] = signal, out[3] = noise;
}
