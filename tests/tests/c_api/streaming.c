/* Outputs that become the next inputs. */
#include <assert.h>

#include "grow.h"
#include "stream.h"

static int allocations;

void *__real_aligned_alloc(size_t alignment, size_t size);

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    allocations++;
    return __real_aligned_alloc(alignment, size);
}

static void update_in_place(void) {
    stream_context *context;
    const kiln_tensor largest[2] = {{NULL, KILN_FLOAT, 1, {64}}, {NULL, KILN_FLOAT, 1, {64}}};
    assert(stream_create(&context, 1) == KILN_OK && stream_reserve(context, largest) == KILN_OK);

    int before = allocations;
    float x[64] = {1}, state[64] = {0}, previous[64];
    for (int step = 1; step <= 10; step++) {
        assert(stream_run(context, step % 2 ? 64 : 5, x, state, state, previous) == KILN_OK);
        assert(state[0] == (1 << step) - 1 && previous[0] == (1 << (step - 1)) - 1);
    }
    /* Each output overwrites an input that the other is made from. */
    assert(stream_run(context, 64, x, state, state, x) == KILN_OK && state[0] == 2047 && x[0] == 1023);
    assert(before > 0 && allocations == before);
    stream_destroy(context);
}

static void feed_back_the_contexts_memory(void) {
    grow_context *context;
    assert(grow_create(&context, 1) == KILN_OK);
    float first = 7;
    int64_t more = 3;
    kiln_tensor grown = {&first, KILN_FLOAT, 1, {1}};
    int before = allocations;
    for (int step = 1; step <= 1000; step++) {
        assert(grow_run(context, grown.shape[0], grown.data, &more, &grown) == KILN_OK);
        assert(grown.shape[0] == 1 + 3 * step && ((float *)grown.data)[3 * step] == 7);
    }
    assert(allocations - before < 50);
    grow_destroy(context);
}

int main(void) {
    update_in_place();
    feed_back_the_contexts_memory();
    return 0;
}
