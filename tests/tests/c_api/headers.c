/* Two models in one program, through their typed functions. This is both C99 and C++. */
#include <assert.h>

#include "grow.h"
#include "model_7_up.h"
#include "grow.h"

int main(void) {
    model_7_up_context *awkward;
    grow_context *grow;
    assert(model_7_up_create(&awkward, 1) == KILN_OK && grow_create(&grow, 0) == KILN_OK);

    float x[2] = {1, 2}, y[2], factor = 3;
    bool flag = true, same_flag = false;
    int8_t byte = -4, same_byte = 0;
    assert(model_7_up_run(awkward, 1, 2, 1, x, &flag, &byte, NULL, y, &same_flag, &same_byte) == KILN_OK);
    assert(y[0] == 2 && y[1] == 4 && same_flag && same_byte == -4);
    assert(model_7_up_run(awkward, 2, 1, 1, x, &flag, &byte, &factor, y, NULL, NULL) == KILN_OK);
    assert(y[0] == 3 && y[1] == 6);

    int64_t more = 3;
    kiln_tensor grown;
    assert(grow_run(grow, 2, x, &more, &grown) == KILN_OK);
    assert(grown.dtype == KILN_FLOAT && grown.rank == 1 && grown.shape[0] == 5 && ((float *)grown.data)[4] == 2);

    model_7_up_destroy(awkward);
    grow_destroy(grow);
    return 0;
}
