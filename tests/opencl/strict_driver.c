// Stands in front of the OpenCL loader, which it is linked to, and is harder to please.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

typedef int32_t CopyRect(void*, void*, void*, const size_t*, const size_t*, const size_t*, size_t,
                         size_t, size_t, size_t, uint32_t, void*, void*);

size_t offset_rectangles;  // those that start beyond the first row

// Refuses a rectangle that runs past the end of a row, with CL_INVALID_VALUE.
int32_t clEnqueueCopyBufferRect(void* queue, void* from, void* to, const size_t* start,
                                const size_t* end, const size_t* region, size_t from_pitch,
                                size_t from_slice, size_t to_pitch, size_t to_slice, uint32_t waits,
                                void* awaited, void* event) {
  if (start[0] + region[0] > from_pitch || end[0] + region[0] > to_pitch) return -30;
  offset_rectangles += start[1] > 0 || end[1] > 0;
  CopyRect* copy = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clEnqueueCopyBufferRect");
  return copy(queue, from, to, start, end, region, from_pitch, from_slice, to_pitch, to_slice,
              waits, awaited, event);
}

// Tells a test that loading has begun, and waits for its answer.
__attribute__((constructor)) static void pause_while_loading(void) {
  const char* socket = getenv("LOADING_SOCKET");
  char byte = 0;
  if (socket && (write(atoi(socket), &byte, 1) != 1 || read(atoi(socket), &byte, 1) != 1)) abort();
}
