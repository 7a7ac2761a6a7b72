/* The same run on any number of threads, the library's or the caller's. */
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "wide.h"

enum { SIZE = 300000 };

static float x[SIZE], expected[SIZE];
static int64_t at[SIZE];
static int threads_left = 1000, most_parts;

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    return threads_left-- > 0 ? __real_pthread_create(thread, attributes, start, argument) : EAGAIN;
}

/* Runs back to back, and after pauses long enough for the workers to fall asleep. */
static void *exercise(void *context) {
    float *y = malloc(sizeof expected);
    for (int run = 0; run < 24; run++) {
        memset(y, 0, sizeof expected);
        assert(wide_run(context, SIZE, x, at, y) == KILN_OK && memcmp(y, expected, sizeof expected) == 0);
        if (run % 8 == 7) usleep(5000);
    }
    free(y);
    wide_destroy(context);
    return NULL;
}

static wide_context *create(int threads) {
    wide_context *context;
    assert(wide_create(&context, threads) == KILN_OK);
    return context;
}

static void backwards(void *user, void (*task)(void *job, int64_t part), void *job, int64_t parts) {
    if (parts > *(int *)user) *(int *)user = (int)parts;
    while (parts--) task(job, parts);
}

int main(void) {
    for (int i = 0; i < SIZE; i++) {
        x[i] = (float)(i % 17);
        at[i] = SIZE - 1 - i;
    }
    wide_context *context = create(1);
    assert(threads_left == 1000);
    assert(wide_run(context, SIZE, x, at, expected) == KILN_OK && abs((int)(expected[SIZE - 4] * 100) - 300) <= 1);
    wide_destroy(context);

    exercise(create(0));
    exercise(create(2));
    exercise(create(33));
    for (int round = 0; round < 50; round++) wide_destroy(create(4));

    pthread_t callers[8];
    for (int i = 0; i < 8; i++) assert(pthread_create(&callers[i], NULL, exercise, create(2)) == 0);
    for (int i = 0; i < 8; i++) pthread_join(callers[i], NULL);

    /* A fault in the last part fails that run only. */
    context = create(3);
    at[SIZE - 1] = SIZE;
    assert(wide_run(context, SIZE, x, at, NULL) == KILN_ERROR_INDEX);
    at[SIZE - 1] = 0;
    exercise(context);

    threads_left = 1;
    exercise(create(4));
    exercise(create(4));

    threads_left = 0;
    assert(wide_create_with(&context, 3, backwards, &most_parts) == KILN_OK);
    exercise(context);
    assert(threads_left == 0 && most_parts == 3);
    return 0;
}
