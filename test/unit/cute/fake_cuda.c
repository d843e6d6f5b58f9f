// Stands in for CuTe DSL's runtime library and CUDA's, and notes what a launch asks.
#include <stdint.h>

struct {
  int64_t capturing, device, resident, stream_id_offset;
  int64_t launches, queries, allocated, zeroed, freed, early_start;
  int64_t launched[3], queried_cluster[3], queried_threads, logical[3], ticket, added_parameters;
  int64_t plan_at, plan[3], capture, allocations, allocated_bytes, zeroed_bytes, is_full, frees;
  int64_t capture_mode, unsafe_calls;  // Unless the mode is relaxed, such calls end any capture.
} fake = {.resident = 6};

typedef struct { int id, pad, value[16]; } Attribute;
typedef struct { unsigned grid[3], block[3]; int64_t shared; void *stream; Attribute *attributes; unsigned count; } Config;
enum { OWN_PARAMETERS = 3, CLUSTER_DIMENSION = 4, EARLY_START = 6, RELAXED = 2 };
#define KERNEL ((void *)0x1234)

int _cudaLaunchKernelEx(Config *config, void *kernel, void **parameters) {
  fake.launches++;
  for (int i = 0; i < 3 && fake.plan_at; i++)
    fake.plan[i] = i ? *(int64_t *)parameters[fake.plan_at + i] : *(int *)parameters[fake.plan_at];
  for (int axis = 0; axis < 3; axis++) {
    fake.launched[axis] = config->grid[axis];
    if (fake.added_parameters >= 3) fake.logical[axis] = *(int *)parameters[OWN_PARAMETERS + axis];
  }
  if (fake.added_parameters == 4) fake.ticket = *(int64_t *)parameters[OWN_PARAMETERS + 3];
  for (unsigned i = 0; i < config->count; i++)
    if (config->attributes[i].id == EARLY_START) fake.early_start = config->attributes[i].value[0];
  return kernel != KERNEL;
}

int _cudaLibraryGetKernel(void **kernel) { *kernel = KERNEL; return 0; }
int _cudaLibraryLoadData(void) { return 0; }
int _cudaGetDevice(int *device) { *device = 0; return 0; }
int _cudaDeviceGetAttribute(int *value) { *value = 0; return 0; }
int _cuKernelGetAttribute(int *value) { *value = 0; return 0; }
int _cudaFuncSetAttribute(void) { return 0; }
int _cudaKernelSetAttributeForDevice(void) { return 0; }

int cudaGetDevice(int *device) { *device = fake.device; return 0; }
int cudaDeviceGetAttribute(int *multiprocessors) { *multiprocessors = 2; return 0; }

int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *kernel, int threads) {
  fake.queries++;
  fake.queried_threads = threads;
  *blocks = fake.resident / 2;
  return kernel != KERNEL;
}

int cudaOccupancyMaxActiveClusters(int *clusters, void *kernel, Config *config) {
  fake.queries++;
  fake.queried_threads = config->block[0] * config->block[1] * config->block[2];
  for (int axis = 0; axis < 3; axis++) fake.queried_cluster[axis] = config->attributes->value[axis];
  *clusters = fake.resident;
  return kernel != KERNEL || config->count != 1 || config->attributes->id != CLUSTER_DIMENSION;
}

typedef struct { int64_t shared, constant, local; int threads, registers; } FunctionAttributes;
int cudaFuncGetAttributes(FunctionAttributes *found, void *kernel) {
  *found = (FunctionAttributes){.shared = 100, .registers = 96};
  return kernel != KERNEL;
}

int cudaStreamIsCapturing(void *stream, int *status) { *status = fake.capturing; return 0; }
int cudaStreamGetId(int64_t stream, int64_t *id) { *id = stream + fake.stream_id_offset; return 0; }
int cudaGetLastError(void) { return 0; }

int cudaMallocAsync(int64_t *address, int64_t size) {
  fake.unsafe_calls += fake.capture_mode != RELAXED;
  if (fake.is_full) return 2;
  *address = fake.allocated = ++fake.allocations << 36;
  fake.allocated_bytes = size;
  return 0;
}

int cudaMemsetAsync(int64_t address, int value, int64_t size) {
  fake.zeroed = address;
  fake.zeroed_bytes = size;
  return value;
}

int cudaFreeAsync(int64_t address) {
  fake.unsafe_calls += fake.capture_mode != RELAXED;
  fake.freed = address;
  fake.frees++;
  return 0;
}

int cudaThreadExchangeStreamCaptureMode(int *mode) {
  int previous = fake.capture_mode;
  fake.capture_mode = *mode;
  *mode = previous;
  return 0;
}

int cudaMalloc(int64_t *address, int64_t size) { return cudaMallocAsync(address, size); }
int cudaFree(int64_t address) { return cudaFreeAsync(address); }
int cudaStreamCreateWithFlags(void) { return 0; }
int cudaStreamSynchronize(void) { return 0; }
int cudaStreamDestroy(void) { return 0; }

int cudaStreamGetCaptureInfo(void *stream, int *status, int64_t *id, int64_t *graph) {
  *id = *graph = fake.capture;
  return 0;
}

static struct { void (*destroy)(void *); void *word; int64_t graph; } objects[64];
static int object_count;

int cudaUserObjectCreate(int64_t *object, void *word, void (*destroy)(void *)) {
  objects[*object = object_count++].destroy = destroy;
  objects[*object].word = word;
  return 0;
}

int cudaGraphRetainUserObject(int64_t graph, int64_t object) { objects[object].graph = graph; return 0; }

void destroy_graph(int graph) {
  for (int i = 0; i < object_count; i++)
    if (objects[i].graph == graph) objects[i].destroy(objects[i].word);
}
