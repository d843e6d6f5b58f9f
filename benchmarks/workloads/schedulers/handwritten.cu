// The benchmark's tile bodies in CUDA, each under five hand-written schedulers. The kernels follow
// the launch conventions in docs/launch.md, so one launcher serves both sides.

enum Scheduler { GRID, STATIC, ATOMIC, EARLY, TIMED };

template <Scheduler S, class Body>
__device__ __forceinline__ void run(Body body, unsigned n, unsigned* counter) {
  extern __shared__ float table[];
  __shared__ uint2 slot[2];
  body.setup(table);
  if constexpr (S == GRID) {
    body.tile(blockIdx.x, table);
  } else if constexpr (S == STATIC) {
    for (unsigned t = blockIdx.x; t < n; t += gridDim.x) body.tile(t, table);
  } else if constexpr (S == TIMED) {
    // Claims about 8,192 cycles of work, and at most half a fair share of what is left.
    unsigned t = blockIdx.x, count = 1, p = 0;
    while (t < n) {
      unsigned start = clock(), end = min(n, t + count);
      for (unsigned i = t; i < end; i++) body.tile(i, table);
      if (threadIdx.x == 0) {
        unsigned want = __fdividef(8192.f * count, (unsigned)clock() - start + 1.f);
        want = max(1u, min(min(want, 4 * count), (n - t) / (2 * gridDim.x)));
        slot[p] = {atomicAdd(counter, want) + gridDim.x, want};
      }
      __syncthreads();
      t = slot[p].x, count = slot[p].y, p ^= 1;
    }
    if (threadIdx.x == 0 && atomicInc(counter + 1, gridDim.x - 1) == gridDim.x - 1)
      atomicExch(counter, 0);
  } else {
    // One atomic for each tile, after the body or (EARLY) before it.
    unsigned t = blockIdx.x, p = 0;
    while (t < n) {
      unsigned next = 0;
      if (S == EARLY && threadIdx.x == 0) next = atomicInc(counter, n - 1);
      body.tile(t, table);
      if (threadIdx.x == 0)
        slot[p].x = (S == EARLY ? next : atomicInc(counter, n - 1)) + gridDim.x;
      __syncthreads();
      t = slot[p].x, p ^= 1;
    }
  }
}

struct Empty {
  unsigned* out;
  __device__ void setup(float*) {}
  __device__ void tile(unsigned t, float*) {
    if (threadIdx.x == 0) out[t] = t;
  }
};

template <int VECTORS> struct Axpy {
  const float4* x;
  float4* y;
  __device__ void setup(float*) {}
  __device__ void tile(unsigned t, float*) {
    float4 a[VECTORS], c[VECTORS];
    size_t first = (size_t)t * 256 * VECTORS + threadIdx.x;
    for (int i = 0; i < VECTORS; i++) a[i] = x[first + i * 256], c[i] = y[first + i * 256];
    for (int i = 0; i < VECTORS; i++)
      y[first + i * 256] = {c[i].x + .5f * a[i].x, c[i].y + .5f * a[i].y,
                            c[i].z + .5f * a[i].z, c[i].w + .5f * a[i].w};
  }
};

// A sum for each warp of each segment, through a shared-memory table when ENTRIES > 0.
template <unsigned ENTRIES> struct Ragged {
  const unsigned* offsets;
  const uint4* keys;
  const float4* table;
  float* out;
  __device__ void setup(float* copy) {
    if constexpr (ENTRIES > 0) {
      for (int i = threadIdx.x; i < ENTRIES / 4; i += 256) ((float4*)copy)[i] = table[i];
      __syncthreads();
    }
  }
  __device__ void tile(unsigned t, float* copy) {
    float sum = 0;
    unsigned end = offsets[t + 1];
#pragma unroll 4
    for (unsigned i = offsets[t] + threadIdx.x; i < end; i += 256) {
      uint4 k = keys[i];
      if constexpr (ENTRIES > 0)
        sum += copy[k.x % ENTRIES] + copy[k.y % ENTRIES] + copy[k.z % ENTRIES] +
               copy[k.w % ENTRIES];
      else
        sum += k.x ^ k.y ^ k.z ^ k.w;
    }
    for (int distance = 16; distance; distance >>= 1) sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0) out[t * 8 + threadIdx.x / 32] = sum;
  }
};

__device__ float fma_chains(unsigned seed) {
  float a[8], sum = 0;
  for (int j = 0; j < 8; j++) a[j] = seed + j;
  for (int i = 0; i < 1024; i++)
    for (int j = 0; j < 8; j++) a[j] = a[j] * 1.0001f + .5f;
  for (int j = 0; j < 8; j++) sum += a[j];
  return sum;
}

struct Fma {
  float* out;
  __device__ void setup(float*) {}
  __device__ void tile(unsigned t, float*) {
    out[(size_t)t * 256 + threadIdx.x] = fma_chains(t + threadIdx.x);
  }
};

// Empty tiles, but for a pattern of FMA tiles.
struct Mixed {
  unsigned multiplier, first, mask, count;
  unsigned* marks;
  float* out;
  __device__ void setup(float*) {}
  __device__ void tile(unsigned t, float*) {
    if (threadIdx.x == 0) marks[t] = t;
    if (((t * multiplier - first) & mask) < count)
      out[(size_t)t * 256 + threadIdx.x] = fma_chains(t + threadIdx.x);
  }
};

#define KERNEL extern "C" __global__ void __launch_bounds__(256)
#define LOGICAL_GRID unsigned n, unsigned, unsigned
#define KERNELS(name, body, ...)                                                               \
  KERNEL name##_grid(__VA_ARGS__) { run<GRID>(body, 0, nullptr); }                             \
  KERNEL name##_static(__VA_ARGS__, LOGICAL_GRID) { run<STATIC>(body, n, nullptr); }           \
  KERNEL name##_atomic(__VA_ARGS__, LOGICAL_GRID, unsigned* c) { run<ATOMIC>(body, n, c); }    \
  KERNEL name##_early(__VA_ARGS__, LOGICAL_GRID, unsigned* c) { run<EARLY>(body, n, c); }      \
  KERNEL name##_timed(__VA_ARGS__, LOGICAL_GRID, unsigned* c) { run<TIMED>(body, n, c); }

KERNELS(empty, (Empty{out}), unsigned* out)
KERNELS(axpy_1024, (Axpy<1>{x, y}), const float4* x, float4* y)
KERNELS(axpy_4096, (Axpy<4>{x, y}), const float4* x, float4* y)
KERNELS(ragged, (Ragged<0>{offsets, keys, nullptr, out}),
        const unsigned* offsets, const uint4* keys, float* out)
KERNELS(ragged_table, (Ragged<24576>{offsets, keys, table, out}),
        const unsigned* offsets, const uint4* keys, const float4* table, float* out)
KERNELS(fma, (Fma{out}), float* out)
KERNELS(mixed, (Mixed{multiplier, first, mask, count, marks, out}), unsigned multiplier,
        unsigned first, unsigned mask, unsigned count, unsigned* marks, float* out)

// Pseudo-random words that are also floats between 0 and 2.
KERNEL fill(unsigned* words, size_t count) {
  for (size_t i = blockIdx.x * 256ull + threadIdx.x; i < count; i += gridDim.x * 256ull) {
    unsigned hash = i * 2654435761u;
    hash ^= hash >> 15, hash *= 2246822519u, hash ^= hash >> 13;
    words[i] = (hash & 0x3fffffff) | 0x20000000;
  }
}

KERNEL checksum(const unsigned* words, size_t count, unsigned long long* total) {
  unsigned long long sum = 0;
  for (size_t i = blockIdx.x * 256ull + threadIdx.x; i < count; i += gridDim.x * 256ull)
    sum += words[i] * (2 * i + 1);
  atomicAdd(total, sum);
}
