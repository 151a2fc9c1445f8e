/* A matrix product on the Neural Engine's Q15.16 accumulator. accumulator.py states the rules,
 * and its NumPy path gives the same bits.
 *
 * Values are counted in steps of 2^-16. Floats from 2^23 to 2^24 are whole numbers, so a fused
 * multiply-add into a sum kept in that range rounds the exact product to a step, in one
 * instruction. Setting the lowest bit of one factor turns ties away from zero and changes nothing
 * else, because a product of two fp16 numbers has only 22 bits. A bound on each term says how long
 * such a run may last; a term too large for one, or a sum that could overflow, takes a slower step
 * that follows the rules literally. */

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "portable.h"

/* C has no fused multiply-add on vectors. Elsewhere the build fails, and NumPy takes over. */
#if defined(__x86_64__)
#include <immintrin.h>
#define FUSED(scalar, vector, sum) _mm256_fmadd_ps(_mm256_set1_ps(scalar), vector, sum)
enum { LANES = 8 };
#else
#include <arm_neon.h>
#define FUSED(scalar, vector, sum) vfmaq_n_f32(sum, vector, scalar)
enum { LANES = 4 };
#endif
/* A tile of the result is held in registers. */
enum { ROWS = 4, COLUMNS = 16, TILE = ROWS * COLUMNS, VECTORS = COLUMNS / LANES };
enum { BLOCK_ROWS = 256, STRETCH = 64, AHEAD = 24, MAX_THREADS = 64 };

#define QUIET 0x400000u      /* the bit that every NaN has by the time it reaches the engine */
#define STEPS 65536.0f       /* in 1.0 */
#define OVERFLOW_STEPS 0x1p31
#define CENTRE 0x1.8p23f     /* where a run's sum starts */
#define RUN_STEPS (1u << 22) /* and how far it may stray */

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES), may_alias));

#define UNROLLED _Pragma("GCC unroll 16") /* so that an array of vectors stays in registers */
#define ROLLED _Pragma("GCC unroll 1")    /* so that a short loop is vectorised, not unrolled */

/* A stack of matrices of fp16 or fp32. Strides and offsets count elements. */
typedef struct {
    void *data;
    const int64_t *offsets;
    int64_t row_stride, column_stride, is_half;
} Matrices;

/* out = initial + a @ b, with `a` of rows x depth and `b` of depth x columns. */
typedef struct {
    Matrices a, b, initial, out;
    int64_t batches, rows, depth, columns;
} Product;

/* One position along the depth, for a tile's rows and for its columns. The product of the two
 * `size`s bounds the tile's terms there, in steps. */
typedef struct {
    float value[ROWS];   /* in steps, with the lowest bit set */
    int32_t floor[ROWS]; /* the bits of the largest factor whose product is dropped */
} Left;
typedef struct { float value[COLUMNS]; } Right;
typedef struct { Left *terms; uint32_t *sizes; } LeftPanel;
typedef struct { Right *terms; uint32_t *sizes; } RightPanel;

typedef struct {
    _Alignas(32) int32_t steps[TILE];
    uint32_t infinity[TILE]; /* zero, or the bits of the infinity that the sum has become */
} Totals;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t pieces(int64_t length, int64_t piece) { return (length + piece - 1) / piece; }

/* The multiplier knows no infinity or NaN: the top exponent is read like any other. */
INLINE float decode_half(uint16_t half) {
    uint32_t magnitude = half & 0x7fffu;
    uint32_t quiet = choose(below(0x7c00, magnitude), QUIET, 0);
    uint32_t normal = ((magnitude << 13) + (112u << 23)) | quiet;
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24f);
    return float_of(choose(below(magnitude, 0x400), subnormal, normal) | (half & 0x8000u) << 16);
}

INLINE float decode_single(float single) {
    uint32_t bits = bits_of(single), magnitude = bits & MAGNITUDE;
    uint32_t finite = choose(below(magnitude, BEYOND_HALF), round_half(magnitude), BEYOND_HALF);
    uint32_t nan = BEYOND_HALF | QUIET | (bits & 0x7fffffu & ~SPARE);
    return float_of(choose(below(INFINITE, magnitude), nan, finite) | (bits & SIGN));
}

INLINE void decode(const Matrices *m, int64_t at, int64_t stride, int64_t n, float *restrict out) {
    const uint16_t *halves = m->data;
    const float *singles = m->data;
    if (m->is_half && stride == 1)
        for (int64_t i = 0; i < n; i++) out[i] = decode_half(halves[at + i]);
    else if (m->is_half)
        for (int64_t i = 0; i < n; i++) out[i] = decode_half(halves[at + i * stride]);
    else if (stride == 1)
        for (int64_t i = 0; i < n; i++) out[i] = decode_single(singles[at + i]);
    else
        for (int64_t i = 0; i < n; i++) out[i] = decode_single(singles[at + i * stride]);
}

/* The processor's own prefetcher does not follow a stride of several pages. */
INLINE void prefetch(const Matrices *m, int64_t at) {
    __builtin_prefetch((const char *)m->data + at * (m->is_half ? 2 : 4));
}

/* The least whole number above 256 times a magnitude. */
INLINE uint32_t size_of(int32_t magnitude) {
    return (uint32_t)(int32_t)(float_of((uint32_t)magnitude) * 256.0f) + 1;
}

/* Decodes `n` positions along the depth of `count` lines into `lines`, and gives their sizes.
 * The other lines, up to `width`, are zero. */
INLINE void read_stretch(const Matrices *m, int64_t at, int64_t across, int64_t along, int count,
                         int width, int64_t n, float lines[][STRETCH], uint32_t *restrict sizes) {
    int32_t largest[STRETCH] = {0};
    for (int line = 0; line < width; line++) {
        if (line < count) decode(m, at + line * across, along, n, lines[line]);
        else memset(lines[line], 0, sizeof lines[line]);
        for (int64_t k = 0; k < n; k++) {
            int32_t magnitude = (int32_t)(bits_of(lines[line][k]) & MAGNITUDE);
            largest[k] = magnitude > largest[k] ? magnitude : largest[k];
        }
    }
    for (int64_t k = 0; k < n; k++) sizes[k] = size_of(largest[k]);
}

/* A product is kept if the exponents sum to -16 or more; none counts as less than -14. */
INLINE int32_t floor_for(float value) {
    int32_t exponent = (int32_t)((bits_of(value) & MAGNITUDE) >> 23) - 127;
    int32_t needed = -16 - (exponent < -14 ? -14 : exponent);
    return (int32_t)choose(needed > -14, ((uint32_t)(needed + 127) << 23) - 1, 0);
}

INLINE void pack_left(const Product *p, int64_t batch, int64_t row, LeftPanel panel) {
    const Matrices *a = &p->a;
    for (int64_t start = 0; start < p->depth; start += STRETCH) {
        float lines[ROWS][STRETCH];
        int64_t n = least(STRETCH, p->depth - start);
        int64_t at = a->offsets[batch] + row * a->row_stride + start * a->column_stride;
        read_stretch(a, at, a->row_stride, a->column_stride, (int)least(ROWS, p->rows - row), ROWS,
                     n, lines, panel.sizes + start);
        Left *restrict terms = panel.terms + start;
        for (int64_t k = 0; k < n; k++)
            for (int i = 0; i < ROWS; i++) {
                float value = lines[i][k];
                terms[k].value[i] = float_of(bits_of(value * STEPS) | (value != 0));
                terms[k].floor[i] = floor_for(value);
            }
    }
}

INLINE void pack_right(const Product *p, int64_t batch, int64_t column, RightPanel panel) {
    const Matrices *b = &p->b;
    int count = (int)least(COLUMNS, p->columns - column);
    int64_t origin = b->offsets[batch] + column * b->column_stride;
    if (b->column_stride == 1 && count == COLUMNS) { /* already in the panel's order */
        for (int64_t k = 0; k < p->depth; k++) {
            float *values = panel.terms[k].value;
            int32_t largest = 0;
            prefetch(b, origin + least(k + AHEAD, p->depth - 1) * b->row_stride + COLUMNS - 1);
            decode(b, origin + k * b->row_stride, 1, COLUMNS, values);
            ROLLED for (int j = 0; j < COLUMNS; j++) {
                int32_t magnitude = (int32_t)(bits_of(values[j]) & MAGNITUDE);
                largest = magnitude > largest ? magnitude : largest;
            }
            panel.sizes[k] = size_of(largest);
        }
        return;
    }
    for (int64_t start = 0; start < p->depth; start += STRETCH) {
        float lines[COLUMNS][STRETCH];
        int64_t n = least(STRETCH, p->depth - start);
        read_stretch(b, origin + start * b->row_stride, b->column_stride, b->row_stride, count,
                     COLUMNS, n, lines, panel.sizes + start);
        Right *restrict terms = panel.terms + start;
        for (int64_t k = 0; k < n; k++)
            for (int j = 0; j < COLUMNS; j++) terms[k].value[j] = lines[j][k];
    }
}

/* Adds one term, or the bias, to the total at `n`, by the rules as they are written. */
INLINE void add_literally(Totals *totals, int n, float steps) {
    /* Floats from 2^23 up are whole already. Below, 22 bits leave room to add a half exactly. */
    float whole = __builtin_truncf(steps + copysignf(fabsf(steps) < 0x1p23f ? 0.5f : 0, steps));
    double total = (double)totals->steps[n] + whole;
    double kept = fabs(total) < OVERFLOW_STEPS ? total : 0;
    uint32_t excess = bits_of((float)(total - kept));
    uint32_t infinity = choose(excess != 0, INFINITE | (excess & SIGN), 0);
    totals->steps[n] = (int32_t)kept;
    totals->infinity[n] = choose(totals->infinity[n] != 0, totals->infinity[n], infinity);
}

INLINE void add_term(const Left *left, const Right *right, Totals *restrict totals) {
    float products[TILE];
    for (int i = 0; i < ROWS; i++) {
        float a = float_of(bits_of(left->value[i]) & ~1u);
        ROLLED for (int j = 0; j < COLUMNS; j++) {
            uint32_t b = bits_of(right->value[j]);
            b = choose((int32_t)(b & MAGNITUDE) > left->floor[i], b, 0);
            products[i * COLUMNS + j] = a * float_of(b);
        }
    }
    for (int n = 0; n < TILE; n++) add_literally(totals, n, products[n]);
}

/* Adds the terms from `k` on for as long as their bounds fit in `*budget`, which it spends. */
FAST static int64_t add_run(LeftPanel left, RightPanel right, int64_t k, int64_t depth,
                            uint64_t *budget, Totals *totals) {
    const floats centre = (floats){0} + CENTRE;
    floats sums[ROWS * VECTORS];
    uint64_t remaining = *budget;
    UNROLLED for (int n = 0; n < ROWS * VECTORS; n++) sums[n] = centre;
    for (; k < depth; k++) {
        uint64_t bound = (uint64_t)left.sizes[k] * right.sizes[k];
        if (bound > remaining) break;
        remaining -= bound;
        const Left *a = left.terms + k;
        UNROLLED for (int n = 0; n < ROWS * VECTORS; n++) {
            integers b = ((const integers *)right.terms[k].value)[n % VECTORS];
            integers keep = (b & (int32_t)MAGNITUDE) > a->floor[n / VECTORS];
            sums[n] = FUSED(a->value[n / VECTORS], (floats)(b & keep), sums[n]);
        }
    }
    UNROLLED for (int n = 0; n < ROWS * VECTORS; n++)
        ((integers *)totals->steps)[n] += (integers)sums[n] - (integers)centre;
    *budget = remaining;
    return k;
}

INLINE uint64_t peak(const Totals *totals) {
    int32_t largest = 0;
    for (int n = 0; n < TILE; n++)
        largest = abs(totals->steps[n]) > largest ? abs(totals->steps[n]) : largest;
    return (uint64_t)largest;
}

INLINE void add_terms(LeftPanel left, RightPanel right, int64_t depth, int runs, Totals *totals) {
    const uint64_t safe = (uint64_t)OVERFLOW_STEPS - RUN_STEPS;
    uint64_t reach = safe; /* no total is larger */
    for (int64_t k = 0; k < depth;) {
        uint64_t bound = (uint64_t)left.sizes[k] * right.sizes[k], budget = RUN_STEPS - 1;
        if (reach >= safe) reach = peak(totals);
        if (runs && bound <= budget && reach < safe) {
            k = add_run(left, right, k, depth, &budget, totals);
            reach += RUN_STEPS - budget;
        } else {
            add_term(left.terms + k, right.terms + k, totals);
            reach += bound;
            k++;
        }
    }
}

/* A total as fp16, ties away from zero. The bits that a float cannot hold are cut off first:
 * rounding them could make a tie where there is none. */
INLINE float finish(const Totals *totals, int n) {
    uint32_t steps = (uint32_t)abs(totals->steps[n]);
    steps = choose(below(steps, 1 << 24), steps, steps & ~0xffu);
    uint32_t bits = (bits_of((float)(int32_t)steps / STEPS) + (SPARE + 1) / 2) & ~SPARE;
    bits |= (uint32_t)totals->steps[n] & SIGN;
    return float_of(choose(totals->infinity[n] != 0, totals->infinity[n], bits));
}

typedef struct { int64_t batch, row, column, rows, columns; } Place;

INLINE float *address(const Matrices *m, Place at, int64_t i) {
    return (float *)m->data + m->offsets[at.batch] + (at.row + i) * m->row_stride +
           at.column * m->column_stride;
}

INLINE void start_tile(const Matrices *initial, Place at, Totals *totals) {
    UNROLLED for (int n = 0; n < ROWS * VECTORS; n++)
        ((integers *)totals->steps)[n] = ((integers *)totals->infinity)[n] = (integers){0};
    if (!initial->data) return;
    float values[ROWS][COLUMNS];
    for (int i = 0; i < ROWS; i++) {
        const float *from = address(initial, at, least(i, at.rows - 1));
        int64_t stride = initial->column_stride;
        if (stride == 0)
            for (int j = 0; j < COLUMNS; j++) values[i][j] = *from;
        else if (stride == 1 && at.columns == COLUMNS)
            memcpy(values[i], from, sizeof values[i]);
        else
            for (int j = 0; j < COLUMNS; j++)
                values[i][j] = from[least(j, at.columns - 1) * stride];
    }
    const float *flat = (const float *)values;
    for (int n = 0; n < TILE; n++) add_literally(totals, n, decode_single(flat[n]) * STEPS);
}

INLINE void finish_tile(const Matrices *out, Place at, const Totals *totals) {
    float values[TILE];
    for (int n = 0; n < TILE; n++) values[n] = finish(totals, n);
    for (int64_t i = 0; i < at.rows; i++) {
        float *to = address(out, at, i), *from = values + i * COLUMNS;
        if (out->column_stride == 1 && at.columns == COLUMNS)
            memcpy(to, from, COLUMNS * sizeof *to);
        else
            for (int64_t j = 0; j < at.columns; j++) to[j * out->column_stride] = from[j];
    }
}

INLINE void compute_tile(const Product *p, int64_t batch, int64_t row, int64_t column,
                         LeftPanel left, RightPanel right, int runs) {
    int64_t rows = least(ROWS, p->rows - row), columns = least(COLUMNS, p->columns - column);
    Place at = {batch, row, column, rows, columns};
    Totals totals;
    start_tile(&p->initial, at, &totals);
    add_terms(left, right, p->depth, runs, &totals);
    finish_tile(&p->out, at, &totals);
}

/* A job is one panel of columns against one block of rows. Threads take `grain` jobs at a time. */
typedef struct {
    const Product *product;
    int64_t blocks, panels, jobs, grain;
    _Atomic int64_t next;
} Queue;

INLINE void work(Queue *queue, int runs) {
    const Product *p = queue->product;
    int64_t depth = p->depth, tiles = pieces(least(p->rows, BLOCK_ROWS), ROWS), packed = -1;
    size_t per_term = sizeof(Right) + 4 + (size_t)tiles * (sizeof(Left) + 4);
    Right *memory = aligned_alloc(64, (size_t)pieces(depth + 1, 64) * 64 * per_term);
    if (!memory) return;
    Left *lefts = (Left *)(memory + depth);
    RightPanel right = {memory, (uint32_t *)(lefts + tiles * depth)};
    for (int64_t first; (first = atomic_fetch_add(&queue->next, queue->grain)) < queue->jobs;)
        for (int64_t job = first; job < least(first + queue->grain, queue->jobs); job++) {
            int64_t block = job / queue->panels, batch = block / queue->blocks;
            int64_t top = block % queue->blocks * BLOCK_ROWS;
            int64_t column = job % queue->panels * COLUMNS;
            pack_right(p, batch, column, right);
            for (int64_t t = 0; t < tiles && top + t * ROWS < p->rows; t++) {
                LeftPanel left = {lefts + t * depth, right.sizes + (t + 1) * depth};
                if (block != packed) pack_left(p, batch, top + t * ROWS, left);
                compute_tile(p, batch, top + t * ROWS, column, left, right, runs);
            }
            packed = block;
        }
    free(memory);
}

FAST static void *work_fast(void *queue) { return work(queue, 1), NULL; }
static void *work_plainly(void *queue) { return work(queue, 0), NULL; }

/* Returns 0, or 1 if memory ran out. `initial` is fp32, and its `data` may be null. */
int accumulate(const Product *p, int threads) {
    Queue queue = {.product = p};
    queue.blocks = pieces(p->rows, BLOCK_ROWS), queue.panels = pieces(p->columns, COLUMNS);
    queue.jobs = p->batches * queue.blocks * queue.panels;
    if (!queue.jobs) return 0;
    threads = (int)least(least(threads, MAX_THREADS), queue.jobs);
    queue.grain = pieces(queue.jobs, threads * 16);
    void *(*worker)(void *) = HAS_FAST ? work_fast : work_plainly;
    pthread_t others[MAX_THREADS];
    int started = 0;
    while (started < threads - 1 && !pthread_create(others + started, NULL, worker, &queue))
        started++;
    worker(&queue);
    while (started) pthread_join(others[--started], NULL);
    return atomic_load(&queue.next) < queue.jobs;
}
