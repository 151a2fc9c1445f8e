/* Holds the C libraries of engine/arithmetic to references that share nothing with them: integer
 * arithmetic for the accumulator, and a search among all fp16 values for the datapath. It needs no
 * Python, so that it can run under sanitizers and emulators. check_kernel.sh builds and runs it. */

#include <stdio.h>

#include "accumulator.c"
#include "datapath.c"

enum { PRODUCTS = 400, TOP = 0x7c00 };

static uint32_t draw(uint32_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % bound;
}

static void require(int holds, const char *what, double got, double wanted) {
    if (holds) return;
    printf("%s: got %a, wanted %a\n", what, got, wanted);
    exit(1);
}

static void require_same(const char *what, float got, float wanted) {
    require(bits_of(got) == bits_of(wanted), what, got, wanted);
}

/* An fp16 is significand * 2^(exponent - 10). */
static int exponent(uint16_t h) { return (h & TOP ? h >> 10 & 31 : 1) - 15; }
static int64_t significand(uint16_t h) {
    return (h & 0x3ff) | (h & TOP ? 0x400 : 0) | ((h & 0x7fff) > TOP ? 0x200 : 0);
}
static double magnitude(uint16_t h) { return ldexp((double)significand(h), exponent(h) - 10); }

static float widened(uint16_t h) {
    uint32_t special = INFINITE | (h & 0x3ffu) << 13;
    uint32_t bits = (h & TOP) == TOP ? special : bits_of((float)magnitude(h));
    return float_of(bits | (h & 0x8000u) << 16);
}

/* The pattern of the fp16 nearest to a magnitude. */
static uint16_t nearest(double x, int ties_away) {
    uint16_t low = 0;
    for (int bit = 1 << 14; bit; bit >>= 1)
        if ((low | bit) <= TOP && magnitude(low | bit) <= x) low |= bit;
    if (low == TOP) return low;
    double middle = (magnitude(low) + magnitude(low + 1)) / 2;
    return low + (x > middle || (x == middle && (ties_away || low & 1)));
}

static int64_t product_steps(uint16_t a, uint16_t b) {
    int sum = exponent(a) + exponent(b), shift = 4 - sum;
    int64_t exact = significand(a) * significand(b);
    if (sum <= -17) return 0;
    int64_t steps = shift > 0 ? (exact + (1 << (shift - 1))) >> shift : exact << -shift;
    return (a ^ b) & 0x8000 ? -steps : steps;
}

/* A matrix stack, as fp16 patterns in row order and as the kernel is given it. */
typedef struct {
    uint16_t *patterns;
    Matrices given;
} Operand;

/* Exponents come from a band, and few fraction bits make ties common. */
static Operand operand(int64_t batches, int64_t rows, int64_t columns, int is_half) {
    uint32_t low = draw(20), width = 1 + draw(8), fraction = draw(2) ? 0x3ff : 0x300;
    int wild = !draw(4), transposed = (int)draw(2);
    int64_t size = rows * columns, *offsets = malloc((size_t)batches * sizeof *offsets);
    Operand m = {malloc((size_t)(batches * size) * 2),
                 {malloc((size_t)(batches * size) * (is_half ? 2 : 4)), offsets,
                  transposed ? 1 : columns, transposed ? rows : 1, is_half}};
    for (int64_t batch = 0; batch < batches; batch++) offsets[batch] = batch * size;
    for (int64_t n = 0; n < batches * size; n++) {
        uint32_t power = wild && !draw(30) ? draw(2) * 31 : low + draw(width);
        uint16_t h = (uint16_t)(draw(2) << 15 | power << 10 | (draw(1024) & fraction));
        m.patterns[n] = h;
        int64_t at = n / size * size + n % size / columns * m.given.row_stride +
                     n % columns * m.given.column_stride;
        if (is_half) ((uint16_t *)m.given.data)[at] = h;
        else ((float *)m.given.data)[at] = widened(h);
    }
    return m;
}

static void release(Operand m) {
    free(m.patterns), free(m.given.data), free((void *)m.given.offsets);
}

static float dot(uint16_t bias, const uint16_t *a, const uint16_t *b, int64_t depth,
                 int64_t stride) {
    int64_t total = product_steps(bias, 0x3c00);
    for (int64_t k = 0; k < depth && llabs(total) < 1ll << 31; k++)
        total += product_steps(a[k], b[k * stride]);
    uint16_t h = llabs(total) < 1ll << 31 ? nearest(ldexp((double)llabs(total), -16), 1) : TOP;
    return widened(h | (total < 0 ? 0x8000 : 0));
}

/* Returns how many of the results were infinite, of `*count`. */
static long check_product(int plainly, long *count) {
    int64_t batches = 1 + draw(3), rows = 1 + draw(draw(12) ? 11 : 300);
    int64_t depth = draw(150), columns = 1 + draw(50);
    Operand a = operand(batches, rows, depth, (int)draw(2));
    Operand b = operand(batches, depth, columns, (int)draw(2));
    Operand bias = operand(batches, rows, columns, 0), out = operand(batches, rows, columns, 0);
    int biased = (int)draw(2);
    Product p = {a.given, b.given, biased ? bias.given : (Matrices){0}, out.given,
                 batches, rows,    depth,                               columns};
    if (plainly) {
        Queue queue = {&p, pieces(rows, BLOCK_ROWS), pieces(columns, COLUMNS), 0, 1, 0};
        queue.jobs = batches * queue.blocks * queue.panels;
        work_plainly(&queue);
    } else {
        require(!accumulate(&p, 1 + (int)draw(4)), "status", 1, 0);
    }
    long infinite = 0;
    for (int64_t n = 0; n < batches * rows * columns; n++, ++*count) {
        int64_t batch = n / columns / rows, i = n / columns % rows, j = n % columns;
        float wanted = dot(biased ? bias.patterns[n] : 0, a.patterns + (batch * rows + i) * depth,
                           b.patterns + batch * depth * columns + j, depth, columns);
        require_same("product", *address(&out.given, (Place){batch, i, j, 1, 1}, 0), wanted);
        infinite += isinf(wanted) != 0;
    }
    release(a), release(b), release(bias), release(out);
    return infinite;
}

/* Each fp16, the tie above it, and the floats either side of both. */
static void check_datapath(void) {
    static uint32_t patterns[1 << 16];
    for (uint32_t h = 0; h < 1 << 16; h++) patterns[h] = h;
    for (uint16_t h = 0; h <= TOP; h++) {
        enum { N = 19 }; /* two whole vectors and a remainder */
        uint32_t in[N], loaded[N], stored[N], shortened[N], found[N];
        for (int n = 0; n < N; n++) {
            double x = n & 1 && h < TOP ? (magnitude(h) + magnitude(h + 1)) / 2 : magnitude(h);
            in[n] = (bits_of((float)x) + (x ? draw(3) - 1 : 0)) | draw(2) << 31;
        }
        datapath_load(in, loaded, N, NULL), datapath_store(in, stored, N, NULL);
        datapath_shorten(in, shortened, N, NULL), datapath_look_up(in, found, N, patterns);
        for (int n = 0; n < N; n++) {
            int power, sign = in[n] >> 16 & 0x8000;
            double x = fabs(float_of(in[n])), scaled = frexp(x, &power) * 2048;
            uint16_t even = nearest(x, 0) | sign;
            uint16_t away = nearest(ldexp(round(scaled), power - 11), 1);
            require_same("load", float_of(loaded[n]), widened(even));
            require_same("store", float_of(stored[n]), away ? widened(away | sign) : 0);
            require_same("shorten", float_of(shortened[n]),
                         copysignf((float)ldexp(rint(scaled), power - 11), float_of(in[n])));
            require(found[n] == even, "look_up", found[n], even);
        }
    }
}

int main(void) {
    long count = 0, infinite = 0;
    for (int n = 0; n < PRODUCTS; n++) infinite += check_product(n % 4 == 0, &count);
    require(infinite > 0 && infinite < count / 2, "infinite sums", (double)infinite, count / 8.0);
    check_datapath();
    printf("%ld sums (%ld infinite) and every fp16 tie agree\n", count, infinite);
    return 0;
}
