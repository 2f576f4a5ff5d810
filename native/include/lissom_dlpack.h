/* DLPack's tensors: from its own header where there is one, or else the part that Lissom uses. */
#ifndef LISSOM_DLPACK_H_
#define LISSOM_DLPACK_H_

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif !defined(DLPACK_DLPACK_H_)

#include <stdint.h>

#ifdef __cplusplus
typedef enum : int32_t { kDLCPU = 1 } DLDeviceType;
#else
typedef enum { kDLCPU = 1 } DLDeviceType;
#endif
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code, bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides; /* in elements. An input may have NULL, for dense and row-major */
  uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensor {
  DLTensor dl_tensor;
  void* manager_ctx;
  void (*deleter)(struct DLManagedTensor*);
} DLManagedTensor;

#endif
#endif
