#include "npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 8, PREFIX_BYTES = 10, MAX_HEADER_BYTES = 2048 };
static const char magic[] = "\x93NUMPY\x01\x00";
/* NumPy's letter for each of DLPack's codes. */
static const char kinds[] = "iufVVcb";

static void need(int holds, const char* path, const char* problem) {
  if (holds) return;
  fprintf(stderr, "error: '%s': %s\n", path, problem ? problem : strerror(errno));
  exit(1);
}

static size_t bytes_of(const DLTensor* tensor, const char* path) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    need(!__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes), path, "impossible shape");
  }
  return bytes;
}

static void parse_header(const char* header, const char* path, DLDataType raw, npy_array* array) {
  const char *descr = strstr(header, "'descr': '"), *shape = strstr(header, "'shape': (");
  char order, kind;
  unsigned item;
  need(descr && shape && sscanf(descr, "'descr': '%c%c%2u'", &order, &kind, &item) == 3 &&
           order != '>' && strchr(kinds, kind) && item <= 16,
       path, "not an array of little-endian numbers");
  const DLDataType named = {(uint8_t)(strchr(kinds, kind) - kinds), (uint8_t)(8 * item), 1};
  DLTensor* tensor = &array->tensor;
  *tensor = (DLTensor){.device = {kDLCPU, 0}, .dtype = named, .shape = array->shape};
  if (kind == 'V' && raw.bits == named.bits) tensor->dtype = raw;

  char *next = strchr(shape, '(') + 1, *end;
  for (int64_t size; size = strtoll(next, &end, 10), end != next; next = end + (*end == ',')) {
    need(tensor->ndim < NPY_MAX_RANK, path, "too many axes");
    array->shape[tensor->ndim++] = size;
  }
  bytes_of(tensor, path);
  if (strstr(header, "'fortran_order': True")) {
    tensor->strides = array->strides;
    for (int axis = 0; axis < tensor->ndim; ++axis) {
      array->strides[axis] = axis ? array->strides[axis - 1] * array->shape[axis - 1] : 1;
    }
  }
}

void npy_read(const char* path, DLDataType raw, npy_array* array) {
  FILE* file = fopen(path, "rb");
  need(file != NULL, path, NULL);
  unsigned char prefix[PREFIX_BYTES];
  char header[MAX_HEADER_BYTES] = "";
  need(fread(prefix, sizeof prefix, 1, file) == 1 && memcmp(prefix, magic, MAGIC_BYTES) == 0, path,
       "not a .npy file of version 1");
  const size_t length = prefix[MAGIC_BYTES] + 256u * prefix[MAGIC_BYTES + 1];
  need(length < sizeof header && fread(header, 1, length, file) == length, path, "damaged header");
  parse_header(header, path, raw, array);

  const size_t bytes = bytes_of(&array->tensor, path);
  array->tensor.data = malloc(bytes ? bytes : 1);
  need(array->tensor.data != NULL, path, NULL);
  need(fread(array->tensor.data, 1, bytes, file) == bytes, path, "cut short");
  fclose(file);
}

void npy_write(const char* path, const DLTensor* dense) {
  char header[MAX_HEADER_BYTES];
  const char kind = dense->dtype.code < strlen(kinds) ? kinds[dense->dtype.code] : 'V';
  int length = sprintf(header, "{'descr': '<%c%d', 'fortran_order': False, 'shape': (", kind,
                       dense->dtype.bits / 8);
  for (int axis = 0; axis < dense->ndim; ++axis) {
    length += sprintf(header + length, "%" PRId64 ",", dense->shape[axis]);
  }
  length += sprintf(header + length, ")}");
  length += sprintf(header + length, "%*s\n", 63 - (PREFIX_BYTES + length) % 64, "");

  FILE* file = fopen(path, "wb");
  need(file != NULL, path, NULL);
  fwrite(magic, 1, MAGIC_BYTES, file);
  fprintf(file, "%c%c%s", length % 256, length / 256, header);
  const size_t bytes = bytes_of(dense, path);
  if (bytes > 0) fwrite(dense->data, 1, bytes, file);
  need(!ferror(file) && fclose(file) == 0, path, NULL);
}
