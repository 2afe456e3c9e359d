/* Property tests that need no Python, for QEMU and the sanitizers.
 *
 *   check TRIALS     every kernel against the reference
 *   check M N        how evenly an M x N product divides among 48 threads
 */
#include "harness.h"

#include "driver/grid.h"

/* The floats from a matrix's first to its last, which is all that a kernel may touch. */
static int64_t extent(int64_t rows, int64_t width, int64_t stride) {
    return rows && width ? (rows - 1) * stride + width : 0;
}

static fk_matrix random_matrix(int64_t rows, int64_t width, int64_t most_gap) {
    bool transposed = up_to(1), narrow = NARROW && up_to(1);
    int64_t lines = transposed ? width : rows, length = transposed ? rows : width;
    int64_t stride = length + up_to(most_gap), count = extent(lines, length, stride);
    float *data = random_floats(count);
    for (int64_t i = 0; i < count; i++)
        if (i % stride >= length) data[i] = NAN;
    maybe_poison(data, count);
    return (fk_matrix){narrowed(data, count, narrow), stride,
                       transposed ? FK_TRANSPOSED : FK_PLAIN, narrow};
}

/* Also that the gaps between rows still hold the NaN they began with. */
static void expect_rows(const char *what, const void *found, const fk_product *g,
                        const double *expected) {
    const int64_t stride = g->c_stride, size = g->c_narrow ? 2 : 4;
    const uint8_t *bytes = found;
    for (int64_t i = 0; i < g->m && g->n; i++)
        expect_either(what, bytes + i * stride * size, g->c_narrow, expected + i * g->n, g->n,
                      false);
    for (int64_t i = 0; i < extent(g->m, g->n, stride) * size; i++)
        if (i / size % stride >= g->n && bytes[i] != 0xFF) fail(what, i / size, bytes[i], NAN);
}

/* Only sums in fp16 lose more than floats do. */
static const double PRODUCT_TOLERANCE = OPERAND_BITS == 11 ? 1e-2 : 1e-5;
/* For a result that was rounded to an activation on its way. */
static const double ROUNDED_TOLERANCE = NARROW ? 2e-2 : 1e-5;

static void check_gemm(const fk_context *context) {
    int64_t m = random_size(NARROW ? 100 : 50), n = random_size(150), gap = 3;
    int64_t k = random_size(NARROW && !up_to(7) ? 700 : 60);
    /* Whole tiles and lines open the narrow product's shortcuts. */
    if (NARROW && !up_to(2)) m = round_up(m, up_to(1) ? 32 : 6), n &= -32, k &= -32, gap = 0;
    fk_product g = {.m = m, .n = n, .k = k, .c_stride = n + up_to(gap)};
    const int64_t outputs = extent(m, n, g.c_stride);
    const bool activating = up_to(1);
    g.a = random_matrix(m, k, gap), g.b = random_matrix(k, n, gap);
    g.c_narrow = NARROW && (activating || up_to(1)), g.bias = maybe_random_floats(n);
    float *before = nans(outputs);
    const bool accumulating = up_to(2) == 0;
    for (int64_t i = 0; accumulating && i < m * n; i++)
        before[i / n * g.c_stride + i % n] = up_to(9);
    g.addend = g.c = narrowed(before, outputs, g.c_narrow), g.addend_stride = g.c_stride;
    if (!accumulating) {
        const int64_t count = extent(m, n, g.addend_stride = n + up_to(3));
        g.addend = narrowed(maybe_random_floats(count), count, g.c_narrow);
    }
    if (activating) {
        g.activated = activations(nans(outputs), outputs);
        g.preactivation = activations(maybe_random_floats(outputs), outputs);
        g.gate = activations(maybe_random_floats(outputs), outputs);
    }
    if (g.gate && g.preactivation) g.grad_gate = activations(nans(outputs), outputs);
    if (g.a.layout == FK_TRANSPOSED) g.row_sums = maybe_random_floats(m);
    double *c = zeros(m * n), *activated = zeros(m * n), *row_sums = zeros(m);
    double *grad_gate = zeros(m * n);
    reference_gemm(&g, c, activated, grad_gate, row_sums);
    /* Packing beforehand must not change a bit. */
    if (context->threads % 2 == 0) {
        float *packed = nans(fk_packed_bytes(context, k, n) / sizeof *packed);
        fk_pack(context, k, n, &g.b, packed);
        g.b = (fk_matrix){packed, 0, FK_PACKED, false};
    }
    if (fk_gemm(context, &g)) fail("status", 0, 1, 0);
    if (g.row_sums) expect("row_sums", g.row_sums, row_sums, m, false);
    /* A row's error grows with the depth, even where its sums happen to cancel. */
    trial.tolerance = (activating ? ROUNDED_TOLERANCE : PRODUCT_TOLERANCE) * fmax(1, sqrt(k / 60.));
    expect_rows("c", g.c, &g, c);
    if (g.activated) expect_rows("activated", g.activated, &g, activated);
    if (g.grad_gate) expect_rows("grad_gate", g.grad_gate, &g, grad_gate);
}

static void check_symmetric_gemm(const fk_context *context) {
    const int64_t m = random_size(200), k = random_size(60);
    fk_product g = {.m = m, .n = m, .k = k, .c_stride = m + up_to(3), .symmetric = true};
    g.b = g.a = random_matrix(m, k, 3), g.c = nans(extent(m, m, g.c_stride));
    g.b.layout = g.a.layout == FK_PLAIN ? FK_TRANSPOSED : FK_PLAIN;
    double *c = zeros(m * m);
    reference_gemm(&g, c, zeros(m * m), zeros(m * m), zeros(m));
    if (fk_gemm(context, &g)) fail("status", 0, 1, 0);
    trial.tolerance = PRODUCT_TOLERANCE;
    expect_rows("c", g.c, &g, c);
}

static void check_attention(const fk_context *context) {
    bool wide = up_to(7) == 0;
    fk_attention a = {.batch = wide ? 1 : random_size(2), .heads = wide ? 1 : 1 + up_to(2)};
    a.time = random_size(wide ? 75 : 100), a.size = wide ? 144 : 1 + up_to(20);
    a.group = up_to(1) ? 1 : 2 + up_to(!wide), a.heads *= a.group;
    a.window = up_to(1) ? 0 : 1 + up_to(up_to(1) ? 5 : 110);
    const int64_t rows = a.batch * a.heads * a.time, count = rows * a.size;
    const int64_t inputs = count / a.group * (a.group + 2);
    float *qkv = random_floats(inputs);
    fk_activation *grad_out = activations(random_floats(count), count);
    fk_activation *grad = activations(nans(3 * count), 3 * count);
    maybe_poison(qkv, inputs);
    a.qkv = activations(qkv, inputs), a.out = activations(nans(count), count);
    a.log_sums = nans(rows), a.dropout = random_dropout(rows), trial.tolerance = ROUNDED_TOLERANCE;
    int64_t starts[a.batch * a.time + 1];
    const int64_t usual_length = up_to(1) ? 4 : 60;
    for (int64_t i = 0; i < a.batch * a.time; i++)
        starts[i] = i % a.time && up_to(usual_length) ? starts[i - 1] : i % a.time;
    if (up_to(1)) a.starts = starts;
    double *out = zeros(count), *expected_grad = zeros(3 * count);
    reference_attention(&a, grad_out, out, expected_grad);
    if (fk_attention_forward(context, &a) || fk_attention_backward(context, &a, grad_out, grad))
        fail("status", 0, 1, 0);
    /* Within a tile, a masked weight of 0 still multiplies a hidden position's NaN. */
    expect("out", a.out, out, count, true);
    expect("grad_heads", grad, expected_grad, 3 * count, true);
}

static void check_rotary(const fk_context *context) {
    fk_rotary r = {.batch = random_size(2), .time = random_size(60), .epsilon = 0.01f};
    r.kv_heads = 1 + up_to(2), r.group = 1 + up_to(3), r.size = 2 + 2 * up_to(up_to(3) ? 20 : 80);
    const int64_t shared = r.batch * r.time * r.kv_heads, count = shared * (r.group + 2) * r.size;
    const int64_t grads = shared * r.group * 3 * r.size;
    float *qkv = random_floats(count), *sums = maybe_random_floats(2 * r.size);
    fk_activation *grad_heads = activations(random_floats(grads), grads);
    fk_activation *rotated = activations(nans(count), count);
    fk_activation *grad_qkv = activations(nans(count), count);
    maybe_poison(qkv, count);
    r.qkv = activations(qkv, count), r.rotation = random_floats(r.time * r.size);
    if (sums) r.query_weight = random_floats(r.size), r.key_weight = random_floats(r.size);
    double *expected = zeros(2 * count), *expected_sums = zeros(2 * r.size);
    for (int64_t j = 0; sums && j < 2 * r.size; j++) expected_sums[j] = sums[j];
    reference_rotary(&r, grad_heads, expected, expected + count, expected_sums);
    fk_rotate(context, &r, rotated);
    if (!sums) r.qkv = NULL;
    if (fk_rotate_backward(context, &r, grad_heads, grad_qkv, sums, sums ? sums + r.size : NULL))
        fail("status", 0, 1, 0);
    if (sums) trial.tolerance = ROUNDED_TOLERANCE;
    expect("rotated", rotated, expected, count, false);
    trial.tolerance = ROUNDED_TOLERANCE;
    expect("grad_qkv", grad_qkv, expected + count, count, false);
    if (sums) expect("the weights' gradients", sums, expected_sums, 2 * r.size, false);
}

static void check_norm(const fk_context *context) {
    const int64_t rows = random_size(100), width = 4 + up_to(200), count = rows * width;
    float *x = random_floats(count), *residual = maybe_random_floats(count);
    fk_activation *grad_y = activations(random_floats(count), count);
    fk_activation *y = activations(nans(count), count);
    float *bias = maybe_random_floats(width); /* without one, RMSNorm */
    maybe_poison(x, count);
    fk_norm norm = {rows, width, x, random_floats(width), bias ? nans(rows) : NULL, nans(rows)};
    float *grad_x = nans(count), *sums = random_floats(2 * width);
    double *expected = zeros(2 * count), *expected_sums = zeros(2 * width);
    for (int64_t j = 0; j < 2 * width; j++) expected_sums[j] = sums[j];
    reference_norm(&norm, bias, 1e-5f, grad_y, residual, expected, expected + count, expected_sums,
                   expected_sums + width);
    fk_norm_forward(context, &norm, bias, 1e-5f, y);
    float *grad_bias = bias ? sums + width : NULL;
    if (fk_norm_backward(context, &norm, grad_y, residual, grad_x, sums, grad_bias))
        fail("status", 0, 1, 0);
    expect("y", y, expected, count, false);
    expect("grad_x", grad_x, expected + count, count, false);
    expect("grad_weight and grad_bias", sums, expected_sums, 2 * width, false);
}

static void check_dropout_add(const fk_context *context) {
    const int64_t rows = random_size(100), width = random_size(200), count = rows * width;
    float *x = random_floats(count), *y = nans(count);
    float *bias = maybe_random_floats(width), *residual = maybe_random_floats(count);
    maybe_poison(x, count);
    fk_dropout dropout = random_dropout(rows);
    double *expected = zeros(count);
    reference_dropout_add(rows, width, x, bias, residual, &dropout, expected);
    fk_dropout_add(context, rows, width, x, bias, residual, &dropout, y);
    expect("y", y, expected, count, false);
}

static void check_softmax(const fk_context *context) {
    const int64_t rows = random_size(60), width = 1 + up_to(300), stride = width + up_to(3);
    const float spread = up_to(1) ? 1 : 64;
    float *logits = random_floats(extent(rows, width, stride));
    float *maxima = nans(rows), *sums = nans(rows), *shares = nans(rows * width);
    maybe_poison(logits, extent(rows, width, stride));
    double *softmax = zeros(rows * width), *log_sums = zeros(rows);
    for (int64_t i = 0; i < rows; i++) {
        double *row = softmax + i * width;
        for (int64_t j = 0; j < width; j++) row[j] = logits[i * stride + j] *= spread;
        log_sums[i] = reference_softmax(width, row, row);
    }
    fk_exponentiate_rows(context, rows, width, logits, stride, maxima, sums);
    for (int64_t i = 0; i < rows; i++) {
        const fk_activation *terms = (fk_activation *)(logits + i * stride);
        for (int64_t j = 0; j < width; j++) shares[i * width + j] = value(terms, j) / sums[i];
        maxima[i] += logf(sums[i]);
    }
    expect("log_sums", maxima, log_sums, rows, false);
    if (NARROW) trial.tolerance = 1. / 256;
    expect("softmax", shares, softmax, rows * width, false);
}

static void check_optimizer(const fk_context *context) {
    const int64_t count = random_size(up_to(1) ? 70 : 12000);
    fk_adamw adamw = {0.1, 0.9, 0.95, up_to(1) ? 1e-8 : 0.1, 0.1, 1 + up_to(50), 0.5};
    float *grad = random_floats(count), *state[3];
    double *expected[3], squares = 0;
    maybe_poison(grad, count);
    for (int s = 0; s < 3; s++) state[s] = random_floats(count), expected[s] = zeros(count);
    for (int64_t i = 0; i < count; i++) {
        double one[3] = {state[0][i], state[1][i], state[2][i] = fabsf(state[2][i])};
        reference_adamw(&adamw, grad[i], one);
        for (int s = 0; s < 3; s++) expected[s][i] = one[s];
        squares += (double)grad[i] * grad[i];
    }
    fk_adamw_update(context, &adamw, count, state[0], grad, state[1], state[2]);
    for (int s = 0; s < 3; s++) expect("state", state[s], expected[s], count, false);
    const float found = fk_sum_of_squares(context, count, grad);
    expect("squares", &found, &squares, 1, false);
}

/* The mean thread's arithmetic over the busiest one's, counting whole tiles. */
static double balance(int64_t m, int64_t n, bool packed, int64_t threads) {
    const grid cut = choose_grid(m, n, packed, threads);
    int64_t busiest = 0;
    for (int64_t index = 0; index < threads; index++) {
        int64_t area = 0;
        for (int64_t band = 0; band < cut.bands; band++) {
            const region r = thread_region(&cut, index, band);
            area += round_up(length(r.rows), TILE_ROWS) * round_up(length(r.columns), PANEL);
        }
        busiest = max(busiest, area);
    }
    return (double)m * n / threads / busiest;
}

int main(int argc, char **argv) {
    if (argc == 3) {
        int64_t m = atol(argv[1]), n = atol(argv[2]);
        printf("%.3f\n", fmin(balance(m, n, false, 48), balance(m, n, true, 48)));
        return 0;
    }
    int64_t trials = argc == 2 ? atol(argv[1]) : 100;
    printf("%ld-bit vectors; SVE %s\n", (long)fk_vector_bits(),
           fk_cpu_supports("sve") ? "found" : "not found");
    printf("16-bit sets:");
    const char *sets[] = {"sve_bf16", "neon_bf16", "sve_fp16", "amx_bf16"};
    for (int i = 0; i < 4; i++)
        if (fk_cpu_supports(sets[i])) printf(" %s", sets[i]);
    printf(".\n");
    run_trials("gemm", check_gemm, 3 * trials);
    run_trials("symmetric gemm", check_symmetric_gemm, trials / 4);
    run_trials("attention", check_attention, 2 * trials);
    run_trials("rotary", check_rotary, trials);
    run_trials("norm", check_norm, 2 * trials);
    run_trials("dropout_add", check_dropout_add, trials);
    run_trials("softmax", check_softmax, trials);
    run_trials("optimizer", check_optimizer, trials);
    return 0;
}
