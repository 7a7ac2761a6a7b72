/* Embeds three sentences with MiniLM and prints how alike they are. `make demo` builds and runs it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "minilm.h"

enum { SENTENCES = 3, LENGTH = 9, WIDTH = 384, RUNS = 101 };

static const char *const sentences[SENTENCES] = {
    "The kiln fires the clay.",
    "Pottery is baked in an oven.",
    "Stock prices fell sharply today.",
};

/* The same, as the model's tokeniser spells them; 0 is padding. */
static const int64_t tokens[SENTENCES][LENGTH] = {
    {101, 1996, 11382, 19666, 8769, 1996, 5726, 1012, 102},
    {101, 11378, 2003, 17776, 1999, 2019, 17428, 1012, 102},
    {101, 4518, 7597, 3062, 9249, 2651, 1012, 102, 0},
};

static int64_t mask[SENTENCES][LENGTH], segments[SENTENCES][LENGTH];
static float states[SENTENCES][LENGTH][WIDTH], embeddings[SENTENCES][WIDTH];

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static float dot(const float *a, const float *b) {
    float sum = 0;
    for (int i = 0; i < WIDTH; i++) sum += a[i] * b[i];
    return sum;
}

int main(void) {
    for (int s = 0; s < SENTENCES; s++)
        for (int t = 0; t < LENGTH; t++) mask[s][t] = tokens[s][t] != 0;

    minilm_context *context;
    int status = minilm_create(&context, 0);
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_status_text(status));
        return 1;
    }
    double times[RUNS];
    for (int run = 0; run < RUNS; run++) {
        double start = now_ms();
        if (minilm_run(context, SENTENCES, LENGTH, *tokens, *mask, *segments, **states) != KILN_OK) {
            fprintf(stderr, "%s\n", minilm_error(context));
            return 1;
        }
        times[run] = now_ms() - start;
    }
    minilm_destroy(context);

    /* A sentence's embedding points along the sum of its tokens' states. */
    for (int s = 0; s < SENTENCES; s++)
        for (int t = 0; t < LENGTH; t++)
            for (int i = 0; i < WIDTH; i++) embeddings[s][i] += mask[s][t] * states[s][t][i];

    printf("Cosine similarity to \"%s\"\n", sentences[0]);
    for (int s = 1; s < SENTENCES; s++) {
        const float *a = embeddings[0], *b = embeddings[s];
        printf("  %6.3f  \"%s\"\n", dot(a, b) / sqrtf(dot(a, a) * dot(b, b)), sentences[s]);
    }
    qsort(times, RUNS, sizeof *times, ascending);
    printf("%.2f ms for all three (median of %d runs)\n", times[RUNS / 2], RUNS);
    return 0;
}
