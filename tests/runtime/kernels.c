// Kernels for the runtime's tests. They follow the calling convention from its description, on
// purpose without the core's header.
#include <stdint.h>

typedef int32_t (*Task)(const int64_t* closure, int64_t begin, int64_t end, void* scratch,
                        int64_t* detail);
typedef struct Context {
  int32_t (*parallel_for)(struct Context*, Task, const int64_t* closure, int64_t count,
                          int64_t cost, int64_t scratch_bytes);
  int64_t detail[2];
} Context;

static const int64_t kExpensive = 1000000000;

// out = a + b, over n floats
int32_t add(const int64_t* args, Context* context) {
  const float *a = (const float*)args[0], *b = (const float*)args[1];
  float* out = (float*)args[2];
  for (int64_t i = 0; i < args[3]; ++i) out[i] = a[i] + b[i];
  return 0;
}

// Gives its first size as the status, and the other two as details.
int32_t give_status(const int64_t* args, Context* context) {
  context->detail[0] = args[1];
  context->detail[1] = args[2];
  return (int32_t)args[0];
}

// out[0] = the address of the input
int32_t address_of(const int64_t* args, Context* context) {
  *(int64_t*)args[1] = args[0];
  return 0;
}

static int32_t gather_task(const int64_t* args, int64_t begin, int64_t end, void* scratch,
                           int64_t* detail) {
  const float* table = (const float*)args[0];
  const int64_t* ids = (const int64_t*)args[1];
  for (int64_t i = begin; i < end; ++i) {
    if (ids[i] < 0 || ids[i] >= args[3]) {
      detail[0] = ids[i];
      detail[1] = args[3];
      return 1;
    }
    ((float*)args[2])[i] = table[ids[i]];
  }
  return 0;
}

// out = table[ids], in parallel. Sizes: rows, ids.
int32_t gather(const int64_t* args, Context* context) {
  return context->parallel_for(context, gather_task, args, args[4], kExpensive, 0);
}

static int32_t visit_task(const int64_t* args, int64_t begin, int64_t end, void* scratch,
                          int64_t* detail) {
  volatile char stack[128 * 1024];
  stack[0] = 1;
  if (args[4] > 0) ((char*)scratch)[args[4] - 1] = stack[0];
  for (int64_t i = begin; i < end; ++i) {
    ((int64_t*)args[0])[i] += 1;
    ((int64_t*)args[1])[i] = (int64_t)scratch;
  }
  return 0;
}

// For each iteration, counts its visits and notes the scratch block, which tells the thread.
// Sizes: count, cost, scratch bytes.
int32_t visit(const int64_t* args, Context* context) {
  for (int64_t i = 0; i < args[2]; ++i) ((int64_t*)args[0])[i] = 0;
  return context->parallel_for(context, visit_task, args, args[2], args[3], args[4]);
}

static int32_t meet_task(const int64_t* args, int64_t begin, int64_t end, void* scratch,
                         int64_t* detail) {
  int64_t* arrived = (int64_t*)args[0];
  for (int64_t i = begin; i < end; ++i) {
    __atomic_store_n(arrived + i, (int64_t)scratch, __ATOMIC_RELEASE);
    for (int64_t patience = 20000000000; !__atomic_load_n(arrived + 1 - i, __ATOMIC_ACQUIRE);) {
      if (--patience == 0) return 1;
    }
  }
  return 0;
}

// Two iterations that wait for each other, so it succeeds only on two threads at once. Gives the
// scratch block of each.
int32_t meet(const int64_t* args, Context* context) {
  ((int64_t*)args[0])[0] = ((int64_t*)args[0])[1] = 0;
  return context->parallel_for(context, meet_task, args, 2, kExpensive, 64);
}

static int32_t spin_task(const int64_t* args, int64_t begin, int64_t end, void* scratch,
                         int64_t* detail) {
  for (int64_t i = begin; i < end; ++i) {
    for (volatile int step = 0; step < 200; ++step) continue;
  }
  return 0;
}

// Parallel loops that only take time. Sizes: loops, iterations of each, cost of each.
int32_t spin(const int64_t* args, Context* context) {
  for (int64_t loop = 0; loop < args[0]; ++loop) {
    const int32_t status = context->parallel_for(context, spin_task, args, args[1], args[2], 0);
    if (status != 0) return status;
  }
  return 0;
}
