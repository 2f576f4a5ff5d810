/* Uses two linked models through the C API, rightly and wrongly. It prints the first check that
 * fails. test_c_api.py describes the models. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lookup.h"
#include "spin.h"

#define CHECK(condition)                                                       \
  do {                                                                         \
    if (!(condition)) {                                                        \
      printf("line %d: %s (%s)\n", __LINE__, #condition, lissom_last_error()); \
      exit(1);                                                                 \
    }                                                                          \
  } while (0)
#define OK(call) CHECK((call) == LISSOM_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(lissom_last_error(), words))

static const DLDataType f32 = {kDLFloat, 32, 1}, i64 = {kDLInt, 64, 1};

static DLTensor tensor(void* data, DLDataType dtype, int rank, int64_t* shape) {
  return (DLTensor){data, {kDLCPU, 0}, rank, dtype, shape, NULL, 0};
}

static const float* output(lissom_call* call) {
  DLTensor y;
  OK(lissom_get_output(call, 0, &y));
  return y.data;
}

static lissom_call* lookup_call(lissom_vm* vm, int64_t* rows, float* x) {
  lissom_call* call;
  OK(lissom_call_create(vm, "main", &call));
  const DLTensor inputs[] = {tensor(rows, i64, 1, (int64_t[]){2}),
                             tensor(x, f32, 2, (int64_t[]){2, 2})};
  OK(lissom_set_input(call, "rows", &inputs[0]));
  OK(lissom_set_input(call, "x", &inputs[1]));
  return call;
}

static void check_signature(lissom_vm* vm) {
  lissom_call* call;
  FAILS(lissom_call_create(vm, "nope", &call), LISSOM_INPUT_ERROR,
        "no function 'nope'; it has main");
  CHECK(call == NULL);
  OK(lissom_call_create(vm, "main", &call));
  CHECK(lissom_input_count(call) == 2 && lissom_output_count(call) == 1);
  CHECK(!strcmp(lissom_input_name(call, 1), "x") && !strcmp(lissom_output_name(call, 0), "y"));
  CHECK(lissom_input_name(call, 2) == NULL);
  DLTensor type;
  OK(lissom_input_type(call, "x", &type));
  CHECK(type.ndim == 2 && type.shape[0] == -1 && type.shape[1] == 2 && type.dtype.bits == 32);
  CHECK(type.strides[0] == 2 && type.strides[1] == 1);
  FAILS(lissom_invoke(call), LISSOM_INPUT_ERROR, "input 'rows' is not set");
  FAILS(lissom_get_output(call, 0, &type), LISSOM_ERROR, "no outputs");
  lissom_call_free(call);
}

static void check_inputs(lissom_vm* vm) {
  int64_t rows[] = {1, 3};
  float x[] = {10, 20, 30, 40};
  lissom_call* call = lookup_call(vm, rows, x);
  OK(lissom_invoke(call));
  CHECK(!memcmp(output(call), (float[]){12, 23, 36, 47}, sizeof x));

  DLTensor y;
  FAILS(lissom_get_output(call, 1, &y), LISSOM_ERROR, "no output 1");
  OK(lissom_get_output(call, 0, &y));
  CHECK(y.strides[0] == 2 && y.strides[1] == 1);
  OK(lissom_set_input(call, "x", &y));
  OK(lissom_invoke(call));
  CHECK(!memcmp(output(call), (float[]){14, 26, 42, 54}, sizeof x));

  DLTensor turned = tensor(x, f32, 2, (int64_t[]){2, 2});
  turned.strides = (int64_t[]){1, -2};
  turned.byte_offset = 2 * sizeof(float);
  OK(lissom_set_input(call, "x", &turned));
  x[2] = 50;
  OK(lissom_invoke(call));
  CHECK(!memcmp(output(call), (float[]){52, 13, 46, 27}, sizeof x));

  rows[1] = 4;
  FAILS(lissom_invoke(call), LISSOM_EXECUTION_ERROR, "out of range");
  rows[1] = 0;
  _Alignas(4) char odd[sizeof x + 1];
  memcpy(odd + 1, x, sizeof x);
  const DLTensor misaligned = tensor(odd + 1, f32, 2, (int64_t[]){2, 2});
  OK(lissom_set_input(call, "x", &misaligned));
  OK(lissom_invoke(call));
  CHECK(!memcmp(output(call), (float[]){12, 23, 50, 41}, sizeof x));

  DLTensor wrong = tensor(x, f32, 2, (int64_t[]){1, 2});
  OK(lissom_set_input(call, "x", &wrong));
  FAILS(lissom_invoke(call), LISSOM_INPUT_ERROR, "'x' has 1 on axis 0, but 'rows' set n to 2");
  FAILS(lissom_set_input(call, "z", &wrong), LISSOM_INPUT_ERROR, "no input 'z': it takes rows, x");
  FAILS(lissom_set_input(call, "rows", &wrong), LISSOM_INPUT_ERROR, "float32, but must have int64");
  FAILS(lissom_invoke(call), LISSOM_INPUT_ERROR, "input 'rows' is not set");
  wrong.data = NULL;
  FAILS(lissom_set_input(call, "x", &wrong), LISSOM_INPUT_ERROR, "has no data");
  wrong.shape[0] = -1;
  FAILS(lissom_set_input(call, "x", &wrong), LISSOM_INPUT_ERROR, "impossible shape");
  FAILS(lissom_set_input(call, "x", NULL), LISSOM_ERROR, "'tensor' is NULL");

  const DLTensor empty[] = {tensor(NULL, i64, 1, (int64_t[]){0}),
                            tensor(NULL, f32, 2, (int64_t[]){0, 2})};
  OK(lissom_set_input(call, "rows", &empty[0]));
  OK(lissom_set_input(call, "x", &empty[1]));
  OK(lissom_invoke(call));
  OK(lissom_get_output(call, 0, &y));
  CHECK(y.ndim == 2 && y.shape[0] == 0);
  lissom_call_free(call);
}

static void* call_often(void* vm) {
  int64_t rows[] = {0, 0};
  float x[4] = {0};
  lissom_call* call = lookup_call(vm, rows, x);
  for (int i = 0; i < 2000; ++i) {
    rows[1] = i % 4;
    OK(lissom_invoke(call));
    CHECK(output(call)[2] == 2 * (i % 4));
  }
  lissom_call_free(call);
  return NULL;
}

static void check_threads(lissom_vm* vm) {
  pthread_t other;
  pthread_create(&other, NULL, call_often, vm);
  call_often(vm);
  pthread_join(other, NULL);
}

static void check_lifetimes(lissom_executable* executable) {
  lissom_vm* vm;
  OK(lissom_vm_create(executable, NULL, &vm));
  lissom_executable_free(executable);
  int64_t rows[] = {1, 3};
  float x[4] = {0};
  lissom_call* call = lookup_call(vm, rows, x);
  lissom_vm_free(vm);
  OK(lissom_invoke(call));
  DLManagedTensor* kept;
  OK(lissom_share_output(call, 0, &kept));
  rows[0] = 0;
  OK(lissom_invoke(call));
  lissom_call_free(call);
  CHECK(!memcmp(kept->dl_tensor.data, (float[]){2, 3, 6, 7}, sizeof x));
  kept->deleter(kept);
}

static atomic_bool has_ended;

static void* cancel_until_ended(void* vm) {
  while (!has_ended) lissom_vm_cancel(vm);
  return NULL;
}

static void check_stopping(void) {
  lissom_executable* executable;
  OK(spin_load(&executable));
  for (int is_timed = 0; is_timed < 2; ++is_timed) {
    lissom_vm_options options = LISSOM_VM_OPTIONS_INIT;
    options.timeout_seconds = is_timed ? 0.01 : 0;
    lissom_vm* vm;
    lissom_call* call;
    OK(lissom_vm_create(executable, &options, &vm));
    FAILS(lissom_call_create(vm, "pair", &call), LISSOM_ERROR, "passes only tensors");
    OK(lissom_call_create(vm, "main", &call));
    const DLTensor one = tensor((float[]){1}, f32, 0, NULL);
    OK(lissom_set_input(call, "x", &one));
    pthread_t canceller;
    pthread_create(&canceller, NULL, cancel_until_ended, vm);
    CHECK(lissom_invoke(call) == (is_timed ? LISSOM_TIME_LIMIT : LISSOM_CANCELLED));
    has_ended = 1;
    pthread_join(canceller, NULL);
    lissom_call_free(call);
    lissom_vm_free(vm);
  }
  lissom_executable_free(executable);
}

static void check_files(void) {
  lissom_executable* executable;
  lissom_vm* vm;
  FAILS(lissom_load("absent.lsm", &executable), LISSOM_LOAD_ERROR, "cannot load 'absent.lsm'");
  FAILS(lissom_load_memory("junk", 4, &executable), LISSOM_LOAD_ERROR, "is not");
  FAILS(lissom_load(NULL, &executable), LISSOM_ERROR, "'path' is NULL");

  static _Alignas(64) char bytes[1 << 16];
  FILE* file = fopen("late.lsm", "rb");
  const size_t size = fread(bytes + 1, 1, sizeof bytes - 1, file);
  fclose(file);
  OK(lissom_load_memory(bytes + 1, size, &executable));
  memset(bytes, 0, sizeof bytes);
  FAILS(lissom_vm_create(executable, NULL, &vm), LISSOM_LOAD_ERROR, "late-bound");
  OK(lissom_load_constants(executable, "late.constants"));
  FAILS(lissom_vm_create(executable, &(lissom_vm_options){0}, &vm), LISSOM_ERROR, "OPTIONS_INIT");
  check_lifetimes(executable);
}

int main(void) {
  lissom_executable* executable;
  lissom_vm* vm;
  OK(lookup_load(&executable));
  OK(lissom_vm_create(executable, NULL, &vm));
  check_signature(vm);
  check_inputs(vm);
  check_threads(vm);
  lissom_vm_free(vm);
  check_lifetimes(executable);
  check_stopping();
  check_files();
  puts("all checks hold");
  return 0;
}
