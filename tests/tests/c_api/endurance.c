/* 10,000 runs on 8 threads, first those of one context and then one for each of 8 contexts. */
#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "layer.h"

enum { RUNS = 10000, THREADS = 8, WIDTH = 64, MOST_ROWS = 300, SHAPES = 7 };

static const int ROWS[SHAPES] = {MOST_ROWS, 0, 1, 17, 50, 131, 290};
static float x[MOST_ROWS * WIDTH], w[WIDTH * WIDTH];
static struct results {
    float y[MOST_ROWS * WIDTH];
    int64_t places[2 * MOST_ROWS * WIDTH], count;
} expected[SHAPES];
static pthread_barrier_t barrier;

static void record(layer_context *context, int shape) {
    kiln_tensor places;
    assert(layer_run(context, ROWS[shape], x, w, expected[shape].y, &places) == KILN_OK);
    expected[shape].count = places.shape[1];
    if (places.shape[1]) memcpy(expected[shape].places, places.data, 2 * places.shape[1] * sizeof(int64_t));
}

static void repeat(layer_context *context, int shape) {
    float y[MOST_ROWS * WIDTH];
    kiln_tensor places;
    assert(layer_run(context, ROWS[shape], x, w, y, &places) == KILN_OK && places.shape[1] == expected[shape].count);
    assert(memcmp(y, expected[shape].y, ROWS[shape] * WIDTH * sizeof(float)) == 0);
    assert(!places.shape[1] || memcmp(places.data, expected[shape].places, 2 * places.shape[1] * sizeof(int64_t)) == 0);
}

/* The bytes of the heap that are in use, once all callers have come this far. */
static size_t heap(void) {
    pthread_barrier_wait(&barrier);
    struct mallinfo2 info = mallinfo2();
    pthread_barrier_wait(&barrier);
    return info.uordblks + info.hblkhd;
}

static void endure(int threads, int runs) {
    layer_context *context;
    unsigned seed = (unsigned)runs;
    assert(layer_create(&context, threads) == KILN_OK);
    for (int run = 0; run < 2 * SHAPES; run++) repeat(context, run % SHAPES);
    size_t before = heap();
    for (int run = 0; run < runs; run++) repeat(context, rand_r(&seed) % SHAPES);
    assert(heap() == before);
    layer_destroy(context);
}

static void *caller(void *unused) {
    endure(1, RUNS / THREADS);
    return unused;
}

int main(void) {
    for (int i = 0; i < MOST_ROWS * WIDTH; i++) x[i] = (float)(i * 37 % 101 - 80) / 50;
    for (int i = 0; i < WIDTH * WIDTH; i++) w[i] = (float)(i * 29 % 97 - 48) / 300;
    layer_context *context;
    assert(layer_create(&context, 1) == KILN_OK);
    for (int shape = 0; shape < SHAPES; shape++) record(context, shape);
    layer_destroy(context);

    pthread_barrier_init(&barrier, NULL, 1);
    endure(THREADS, RUNS);
    pthread_barrier_destroy(&barrier);

    pthread_t callers[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) assert(pthread_create(&callers[i], NULL, caller, NULL) == 0);
    for (int i = 0; i < THREADS; i++) pthread_join(callers[i], NULL);
    return 0;
}
