/* Silero VAD on a stream of audio, with no allocation after setting up. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

enum { OVERLAP = 64, FRAME = 512 };

/* Every allocation that a library makes is through this function, which the linker puts in its place. */
static int allocations;

void *__real_aligned_alloc(size_t alignment, size_t size);

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    allocations++;
    return __real_aligned_alloc(alignment, size);
}

static model_context *context;
static float window[OVERLAP + FRAME], state[2 * 128];

static float on_audio(const float *samples) {
    float speech;
    memmove(window, window + FRAME, OVERLAP * sizeof *window);
    memcpy(window + OVERLAP, samples, FRAME * sizeof *window);
    assert(model_run(context, window, state, &speech, state) == KILN_OK);
    return speech;
}

int main(void) {
    const kiln_tensor shapes[] = {{NULL, KILN_FLOAT, 2, {1, OVERLAP + FRAME}}, {NULL, KILN_FLOAT, 3, {2, 1, 128}}};
    assert(model_create(&context, 1) == KILN_OK && model_reserve(context, shapes) == KILN_OK);
    int before = allocations;
    FILE *audio = fopen("audio", "rb");
    for (float samples[FRAME]; fread(samples, sizeof samples, 1, audio) == 1;) printf("%.9g\n", on_audio(samples));
    assert(before > 0 && allocations == before);
    model_destroy(context);
    return 0;
}
