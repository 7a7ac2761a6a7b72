/* An OpenCL loader with one device that computes nothing. It counts its objects, and fails one call on request. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The calls that succeed before one fails with `status`, and the name of that one. */
int calls_left = -1, status;
const char *failed;
int live_objects, builds_from_source, pending_commands;

static int outcome(const char *call) {
    if (calls_left-- != 0) return 0;
    failed = call;
    return status;
}

static void *create(const char *call, int *result) {
    if ((*result = outcome(call))) return NULL;
    live_objects++;
    return malloc(1);
}

static int enqueue(const char *call, void **event) {
    int result;
    if (event) *event = create(call, &result);
    else result = outcome(call);
    pending_commands += !result;
    return result;
}

static int answer(const char *call, const void *value, size_t size, void *to, size_t *size_to) {
    if (to) memcpy(to, value, size);
    if (size_to) *size_to = size;
    return outcome(call);
}

static int one_handle(const char *call, void **handles, unsigned *count) {
    handles[0] = &status;
    *count = 1;
    return outcome(call);
}

#define RELEASE(name) int clRelease##name(void *object) { live_objects--; free(object); return 0; }
RELEASE(Context) RELEASE(CommandQueue) RELEASE(Program) RELEASE(Kernel) RELEASE(MemObject) RELEASE(Event)

/* Stands for every argument that is ignored. */
typedef uint64_t W;

int clGetPlatformIDs(W a, void **ids, unsigned *count) { return one_handle(__func__, ids, count); }
int clGetDeviceIDs(W a, W b, W c, void **ids, unsigned *count) { return one_handle(__func__, ids, count); }
void *clCreateContext(W a, W b, W c, W d, W e, int *result) { return create(__func__, result); }
void *clCreateCommandQueue(W a, W b, W c, int *result) { return create(__func__, result); }
void *clCreateProgramWithBinary(W a, W b, W c, W d, W e, W f, int *result) { return create(__func__, result); }
void *clCreateKernel(W a, W b, int *result) { return create(__func__, result); }
void *clCreateBuffer(W a, W b, W c, W d, int *result) { return create(__func__, result); }
int clBuildProgram(void) { return outcome(__func__); }
int clSetKernelArg(void) { return outcome(__func__); }
int clEnqueueWriteBuffer(void) { return enqueue(__func__, NULL); }
int clEnqueueCopyBuffer(void) { return enqueue(__func__, NULL); }
int clEnqueueNDRangeKernel(W a, W b, W c, W d, W e, W f, W g, W h, void **event) { return enqueue(__func__, event); }
int clGetEventProfilingInfo(W a, W b, W c, void *to) { return answer(__func__, &(W){0}, 8, to, NULL); }
int clGetProgramBuildInfo(W a, W b, W c, W d, void *to, size_t *size) { return answer(__func__, "the log", 8, to, size); }

/* As a text this is empty, and as a limit 1 MiB. */
int clGetDeviceInfo(W a, W b, W c, void *to) { return answer(__func__, &(W){1 << 20}, 8, to, NULL); }

int clGetProgramInfo(W a, unsigned what, W c, void **to) {
    const unsigned binary_sizes = 0x1165;
    return answer(__func__, &(W){8}, 8, what == binary_sizes ? to : *to, NULL);
}

void *clCreateProgramWithSource(W a, W b, W c, W d, int *result) {
    builds_from_source++;
    return create(__func__, result);
}

/* Every condition holds, and no index is out of range. */
int clEnqueueReadBuffer(W a, W b, W c, W d, size_t size, void *to) {
    memset(to, size == 1, size);
    return enqueue(__func__, NULL);
}

int clFinish(void) {
    pending_commands = 0;
    return outcome(__func__);
}
