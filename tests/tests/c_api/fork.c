/* A context that a fork has copied, whether its workers were spinning or asleep. */
#include <assert.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "wide.h"

enum { SIZE = 300000, THREADS = 4, FORKS = 12 };

static float x[SIZE], y[SIZE], expected[SIZE];
static int64_t at[SIZE];
static int started;

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    started++;
    return __real_pthread_create(thread, attributes, start, argument);
}

static void run(wide_context *context) {
    memset(y, 0, sizeof y);
    assert(wide_run(context, SIZE, x, at, y) == KILN_OK && memcmp(y, expected, sizeof y) == 0);
}

static void child(wide_context *context, int runs) {
    alarm(60);
    started = 0;
    for (int i = 0; i < runs; i++) {
        run(context);
        usleep(3000);
    }
    assert(started == (runs ? THREADS - 1 : 0));
    wide_destroy(context);
    _exit(0);
}

int main(void) {
    for (int i = 0; i < SIZE; i++) {
        x[i] = (float)(i % 17);
        at[i] = SIZE - 1 - i;
    }
    wide_context *context;
    assert(wide_create(&context, THREADS) == KILN_OK && wide_run(context, SIZE, x, at, expected) == KILN_OK);
    for (int round = 0; round < FORKS; round++) {
        run(context);
        if (round % 2) usleep(20000);
        int status, process = fork();
        if (process == 0) child(context, round % 3 * 2);
        assert(waitpid(process, &status, 0) == process && status == 0);
    }
    assert(started == THREADS - 1);
    wide_destroy(context);
    return 0;
}
