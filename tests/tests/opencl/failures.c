/* Fails each call of loader.c in turn. */
#include <assert.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

extern int calls_left, status, live_objects, builds_from_source, pending_commands;
extern const char *failed;

static char message[1024];

/* Runs a new context, and once more if that fails. Gives the first status. */
static int attempt(int64_t length) {
    static float x[1 << 20];
    int64_t at = 0;
    kiln_tensor inputs[] = {{x, KILN_FLOAT, 1, {length}}, {&at, KILN_INT64, 1, {1}}}, output = {0};
    kiln_kernel_profile profile[model_KERNELS] = {0};
    model_context *context;
    assert(model_create(&context, 1) == KILN_OK);
    model_profile(context, profile);
    int result = model_run_tensors(context, inputs, &output);
    assert(pending_commands == 0);
    strcpy(message, model_error(context));
    if (result != KILN_OK) {
        inputs[0].shape[0] = 1;
        assert(model_run_tensors(context, inputs, &output) == KILN_OK);
    }
    model_destroy(context);
    assert(live_objects == 0);
    return result;
}

/* Gives the number of calls whose failure failed the run. */
static int fail_each_call(void) {
    int failures = 0;
    status = -5;
    for (int call = 0;; call++) {
        calls_left = call, failed = NULL;
        int result = attempt(1);
        calls_left = -1;
        if (!failed) return failures;
        if (result == KILN_OK) continue;
        assert(result == KILN_ERROR_DEVICE);
        failures++;
        if (!strcmp(failed, "clGetDeviceIDs")) {
            assert(strstr(message, "there is no OpenCL device; install a driver"));
        } else {
            assert(strstr(message, failed) == message && strstr(message, " failed with CL_OUT_OF_RESOURCES (-5): the"));
            assert(!strcmp(failed, "clBuildProgram") == !!strstr(message, "\nthe log"));
        }
    }
}

static void damage_the_cache(void) {
    char pattern[4096];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/opencl/*", getenv("KILN_CACHE_DIR"));
    assert(glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == 1);
    FILE *file = fopen(found.gl_pathv[0], "r+");
    fseek(file, -1, SEEK_END);
    fputc('!', file);
    fclose(file);
    globfree(&found);
}

int main(void) {
    assert(attempt(1) == KILN_OK && attempt(2) == KILN_OK && builds_from_source == 1);
    damage_the_cache();
    assert(attempt(1) == KILN_OK && attempt(1) == KILN_OK && builds_from_source == 2);
    assert(fail_each_call() > 50);
    setenv("KILN_CACHE_DIR", "/dev/null", 1);
    assert(fail_each_call() > 50);

    assert(attempt(1 << 20) == KILN_ERROR_TOO_LARGE);
    assert(!strcmp(message, "a tensor needs 4194304 bytes, but the OpenCL device's largest buffer has 1048576"));
    calls_left = 0, status = -9999;
    assert(attempt(1) == KILN_ERROR_DEVICE && strstr(message, "a status of the driver's own (-9999)"));
}
