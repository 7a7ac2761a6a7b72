/* Mistakes that only a C caller can make. */
#include <assert.h>
#include <string.h>

#include "stream.h"

static stream_context *context;

static void expect(int status, int wanted, const char *message) {
    assert(status == wanted && strcmp(stream_error(context), message) == 0);
}

int main(void) {
    assert(stream_create(NULL, 1) == KILN_ERROR_ARGUMENT);
    assert(stream_create(&context, -1) == KILN_ERROR_ARGUMENT && context == NULL);
    expect(stream_run_tensors(context, NULL, NULL), KILN_ERROR_ARGUMENT, "there is no context");
    stream_destroy(context);

    float x[2] = {1, 2}, y[2];
    kiln_tensor inputs[2] = {{x, KILN_FLOAT, 1, {2}}, {NULL, KILN_FLOAT, 1, {2}}};
    kiln_tensor outputs[2] = {{y, KILN_FLOAT, 1, {1}}, {NULL, 0, 0, {0}}};
    assert(stream_create(&context, 1) == KILN_OK);
    expect(stream_run_tensors(context, NULL, outputs), KILN_ERROR_ARGUMENT, "the array of inputs is null");
    expect(stream_run_tensors(context, inputs, NULL), KILN_ERROR_ARGUMENT, "the array of outputs is null");
    expect(stream_run_tensors(context, inputs, outputs), KILN_ERROR_ARGUMENT, "the data of input \"state\" is null");
    inputs[1].data = x;
    expect(stream_run_tensors(context, inputs, outputs), KILN_ERROR_SHAPE,
           "output \"next\" must be float[n], but axis 0 has size 1, not 2");
    inputs[0].dtype = -7;
    expect(stream_run_tensors(context, inputs, outputs), KILN_ERROR_TYPE,
           "input \"x\" must be float[n], but its element type is unknown");
    expect(stream_run(context, INT64_MIN, x, x, y, y), KILN_ERROR_SHAPE,
           "input \"x\" must be float[n], but axis 0 has size -9223372036854775808");
    expect(stream_run(context, (int64_t)1 << 46, x, x, y, y), KILN_ERROR_TOO_LARGE,
           "input \"x\" would have 2^47 bytes or more");

    assert(stream_run(context, 0, NULL, NULL, NULL, NULL) == KILN_OK);
    assert(stream_run(context, 2, x, x, y, NULL) == KILN_OK && y[1] == 6);
    stream_destroy(context);
    return 0;
}
