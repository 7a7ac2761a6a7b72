/* A model in the caller's memory. */
#include <assert.h>
#include <string.h>

#include "model.h"

static unsigned char memory[1 + model_ARENA_BYTES + 64];

/* Gives the first status that is not success, after checking that nothing beyond the arena was written. */
static int run_in(int64_t bytes) {
    float x[4 * 24] = {0}, y[4 * 10];
    model_context *context;
    memset(memory, 0xa5, sizeof memory);
    int status = model_create_in(&context, memory + 1, bytes);
    /* A discarded output takes room in the arena. */
    if (status == KILN_OK) status = model_run(context, x, NULL);
    if (status == KILN_OK) status = model_run(context, x, y);
    assert(status != KILN_OK || (y[39] > 0.099f && y[39] < 0.101f));
    assert(model_arena_used(context) <= bytes && memory[0] == 0xa5);
    for (size_t at = 1 + (size_t)bytes; at < sizeof memory; at++) assert(memory[at] == 0xa5);
    model_destroy(context);
    return status;
}

int main(void) {
    model_context *context;
    assert(model_create_in(&context, NULL, 1 << 20) == KILN_ERROR_ARGUMENT);
    assert(model_create_in(&context, memory, -1) == KILN_ERROR_MEMORY);
    assert(model_ARENA_BYTES < 8192 && run_in(model_ARENA_BYTES) == KILN_OK);
    for (int64_t bytes = 0; bytes < model_ARENA_BYTES; bytes += 37) {
        int status = run_in(bytes);
        assert(status == KILN_ERROR_MEMORY || (status == KILN_OK && bytes > model_ARENA_BYTES / 2));
    }
    return 0;
}
