/* Weights that are not beside the library. */
#include <assert.h>

#include "model.h"

int main(void) {
    model_context *context;
    assert(model_create(&context, 1) == KILN_ERROR_WEIGHTS_MISSING && context == NULL);
    assert(model_create_from(&context, 1, NULL, NULL, ".") == KILN_ERROR_WEIGHTS_MISMATCH && context == NULL);
    assert(model_create_from(&context, 1, NULL, NULL, "moved") == KILN_OK);
    float x = 10, y[2];
    assert(model_run(context, &x, y) == KILN_OK && y[0] == 31 && y[1] == 32);
    model_destroy(context);
    return 0;
}
