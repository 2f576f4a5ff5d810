/* Little-endian .npy files of version 1, as DLPack tensors. A failure ends the program. */
#ifndef NPY_H_
#define NPY_H_

#include <lissom_dlpack.h>

enum { NPY_MAX_RANK = 64 };

typedef struct {
  DLTensor tensor; /* its data is from malloc */
  int64_t shape[NPY_MAX_RANK], strides[NPY_MAX_RANK];
} npy_array;

/* NumPy saves the dtypes that it lacks, such as bfloat16, as raw bytes. Those become `raw`. */
void npy_read(const char* path, DLDataType raw, npy_array* array);
void npy_write(const char* path, const DLTensor* dense);

#endif
