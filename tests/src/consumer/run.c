/* Runs a model on the file `inputs`, writes the file `outputs` and prints the descriptor. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static int create(model_context **context) {
#ifdef FREESTANDING
    static char arena[4 << 20];
    return model_create_in(context, arena, sizeof arena);
#else
    return model_create(context, 2);
#endif
}

static int64_t read_number(FILE *file) {
    int64_t number;
    assert(fread(&number, sizeof number, 1, file) == 1);
    return number;
}

static void read_tensor(kiln_tensor *tensor, FILE *file) {
    int64_t bytes = read_number(file);
    if (bytes < 0) return;
    tensor->dtype = (int32_t)read_number(file);
    tensor->rank = (int32_t)read_number(file);
    for (int axis = 0; axis < tensor->rank; axis++) tensor->shape[axis] = read_number(file);
    tensor->data = malloc((size_t)bytes + 1);
    assert(bytes == 0 || fread(tensor->data, (size_t)bytes, 1, file) == 1);
}

static void write_tensor(const kiln_tensor *tensor, int64_t element_size, FILE *file) {
    int64_t rank = tensor->rank, count = 1;
    for (int axis = 0; axis < rank; axis++) count *= tensor->shape[axis];
    fwrite(&rank, sizeof rank, 1, file);
    fwrite(tensor->shape, sizeof *tensor->shape, (size_t)rank, file);
    if (count > 0) fwrite(tensor->data, (size_t)(element_size * count), 1, file);
}

int main(void) {
    static kiln_tensor inputs[model_INPUTS + 1], outputs[model_OUTPUTS];
    model_context *context;
    int status = create(&context);
    if (status != KILN_OK) return fputs(kiln_status_text(status), stderr), 1;

    FILE *request = fopen("inputs", "rb"), *reply = fopen("outputs", "wb");
    for (int i = 0; i != model_INPUTS; i++) read_tensor(&inputs[i], request);
    if (model_run_tensors(context, inputs, outputs) != KILN_OK) return fputs(model_error(context), stderr), 1;
    for (int i = 0; i < model_OUTPUTS; i++) write_tensor(&outputs[i], read_number(request), reply);
    model_destroy(context);
    puts(model_kiln_descriptor());
    return fclose(reply);
}
