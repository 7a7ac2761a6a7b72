/* Functions in TVM's packed convention, on floats. With PLAIN_NAMES it links against the host's services, as TVM's
   generated C does; otherwise it has a slot for each, as TVM's LLVM output has. */
#include <pthread.h>
#include <stdint.h>

float exp2f(float);

typedef struct {
    float *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Tensor;

typedef struct { void *sync; int32_t tasks; } Team;
typedef int32_t Task(int32_t, Team *, void *);

#ifdef PLAIN_NAMES
#define SERVICE(name) name
#define HOST(name) name
#else
#define SERVICE(name) (*__##name)
#define HOST(name) __##name
#endif

void SERVICE(TVMAPISetLastError)(const char *);
void *SERVICE(TVMBackendAllocWorkspace)(int32_t, int32_t, uint64_t, int32_t, int32_t);
int32_t SERVICE(TVMBackendFreeWorkspace)(int32_t, int32_t, void *);
int32_t SERVICE(TVMBackendParallelLaunch)(Task *, void *, int32_t);
int32_t SERVICE(TVMBackendParallelBarrier)(int32_t, Team *);
int32_t SERVICE(TVMBackendGetFuncFromEnv)(void *, const char *, void **);

#define PACKED(name) int32_t name(Tensor **args, int32_t *codes, int32_t count, void **result, int32_t *code, void *resource)
#define REQUIRE(condition) if (!(condition)) return HOST(TVMAPISetLastError)("not so: " #condition), -1

static int64_t size(const Tensor *tensor) {
    int64_t size = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) size *= tensor->shape[axis];
    return size;
}

PACKED(add) {
    REQUIRE(count == 3 && *code == 4 && !resource);
    for (int i = 0; i < count; i++) {
        REQUIRE(codes[i] == 7 && args[i]->device_type == 1 && args[i]->device_id == 0);
        REQUIRE(args[i]->code == 2 && args[i]->bits == 32 && args[i]->lanes == 1);
        REQUIRE(!args[i]->strides && !args[i]->byte_offset && (uintptr_t)args[i]->data % 128 == 0);
    }
    for (int64_t i = 0; i < size(args[2]); i++) args[2]->data[i] = args[0]->data[i] + args[1]->data[i];
    return 0;
}

/* It has the three parameters of TVM 0.6, and the library is not linked against the one that has exp2f. */
int32_t exp2_of_vector(Tensor **args, int32_t *codes, int32_t count) {
    REQUIRE(args[0]->ndim == 1 && args[1]->ndim == 1);
    for (int64_t i = 0; i < args[1]->shape[0]; i++) args[1]->data[i] = exp2f(args[0]->data[i]);
    return 0;
}

typedef struct { Tensor **args; float *scratch; } Reversal;

static int32_t reverse_part(int32_t task, Team *team, void *data) {
    Reversal *job = data;
    int64_t n = size(job->args[0]);
    for (int64_t i = task; i < n; i += team->tasks) job->scratch[i] = job->args[0]->data[i];
    if (HOST(TVMBackendParallelBarrier)(task, team)) return -1;
    for (int64_t i = task; i < n; i += team->tasks) job->args[1]->data[i] = job->scratch[n - 1 - i];
    return HOST(TVMBackendParallelBarrier)(task, team);
}

static int32_t reverse_with(Tensor **args, int32_t tasks) {
    Reversal job = {args, HOST(TVMBackendAllocWorkspace)(1, 0, 4 * size(args[0]), 2, 32)};
    REQUIRE(job.scratch && (uintptr_t)job.scratch % 128 == 0);
    return HOST(TVMBackendParallelLaunch)(reverse_part, &job, tasks) || HOST(TVMBackendFreeWorkspace)(1, 0, job.scratch);
}

PACKED(reverse) { return reverse_with(args, 0); }
PACKED(reverse_in_three) { return reverse_with(args, 3); }

static int32_t reverse_inside(int32_t task, Team *team, void *args) { return task ? 0 : reverse_with(args, 0); }
PACKED(reverse_nested) { return HOST(TVMBackendParallelLaunch)(reverse_inside, args, 0); }

static int32_t note_thread(int32_t task, Team *team, void *threads) {
    REQUIRE(team->tasks <= 8);
    ((pthread_t *)threads)[task] = pthread_self();
    return 0;
}

/* Fills the result with the number of different threads in a launch. */
PACKED(count_threads) {
    pthread_t threads[8] = {0};
    if (HOST(TVMBackendParallelLaunch)(note_thread, threads, 0)) return -1;
    int different = 0;
    for (int i = 0; i < 8 && threads[i]; i++) {
        int first = 0;
        while (threads[first] != threads[i]) first++;
        different += first == i;
    }
    for (int64_t i = 0; i < size(args[1]); i++) args[1]->data[i] = different;
    return 0;
}

PACKED(fail_if_negative) {
    REQUIRE(args[0]->data[0] >= 0);
    return reverse_with(args, 0);
}

static int32_t desert(int32_t task, Team *team, void *data) {
    REQUIRE(task != team->tasks - 1);
    return HOST(TVMBackendParallelBarrier)(task, team);
}

PACKED(fail_before_barrier) { return HOST(TVMBackendParallelLaunch)(desert, 0, 0); }
PACKED(free_stranger) { return HOST(TVMBackendFreeWorkspace)(1, 0, args[0]->data); }

PACKED(free_twice_and_succeed) {
    void *workspace = HOST(TVMBackendAllocWorkspace)(1, 0, 8, 2, 32);
    for (int i = 0; i < 2; i++) HOST(TVMBackendFreeWorkspace)(1, 0, workspace);
    return 0;
}

PACKED(allocate_too_much) { return HOST(TVMBackendAllocWorkspace)(1, 0, UINT64_MAX, 2, 32) ? 0 : -1; }
PACKED(call_cblas) { return HOST(TVMBackendGetFuncFromEnv)(0, "tvm.contrib.cblas.matmul", result); }

/* The weight with storage id 77 is built in. */
PACKED(_lookup_linked_param) {
    static float weight[] = {10, 20, 30, 40, 50, 60};
    if (codes[0] == 0 && *(int64_t *)args == 77) *result = weight, *code = 3;
    return 0;
}
