/* Runs a model from C, on .npy files:
 *
 *     run_model MODEL.lsm FOLDER [NAME=FILE.npy]...
 *
 * It writes output N as FOLDER/N.npy. */
#include <inttypes.h>
#include <lissom.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "npy.h"

static void check(lissom_status status) {
  if (status == LISSOM_OK) return;
  fprintf(stderr, "error: %s\n", lissom_last_error());
  exit(1);
}

static void set_input(lissom_call* call, char* assignment, npy_array* array) {
  char* equals = strrchr(assignment, '=');
  if (!equals) {
    fprintf(stderr, "error: an input is given as NAME=FILE.npy, not as '%s'\n", assignment);
    exit(2);
  }
  *equals = '\0';
  DLTensor declared;
  check(lissom_input_type(call, assignment, &declared));
  npy_read(equals + 1, declared.dtype, array);
  check(lissom_set_input(call, assignment, &array->tensor));
}

static void save_output(const lissom_call* call, size_t index, const char* folder) {
  DLTensor output;
  check(lissom_get_output(call, index, &output));
  char path[4096];
  snprintf(path, sizeof path, "%s/%zu.npy", folder, index);
  npy_write(path, &output);
  printf("%s: %s [", path, lissom_output_name(call, index));
  for (int axis = 0; axis < output.ndim; ++axis) {
    printf("%s%" PRId64, axis ? ", " : "", output.shape[axis]);
  }
  puts("]");
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fputs("usage: run_model MODEL.lsm FOLDER [NAME=FILE.npy]...\n", stderr);
    return 2;
  }
  lissom_executable* executable;
  lissom_vm* vm;
  lissom_call* call;
  check(lissom_load(argv[1], &executable));
  check(lissom_vm_create(executable, NULL, &vm));
  check(lissom_call_create(vm, "main", &call));
  printf("target: %s\n", lissom_target(executable));

  npy_array* inputs = calloc((size_t)argc, sizeof *inputs);
  if (!inputs) return 1;
  for (int i = 3; i < argc; ++i) set_input(call, argv[i], &inputs[i]);
  check(lissom_invoke(call));
  for (size_t index = 0; index < lissom_output_count(call); ++index) {
    save_output(call, index, argv[2]);
  }

  for (int i = 3; i < argc; ++i) free(inputs[i].tensor.data);
  free(inputs);
  lissom_call_free(call);
  lissom_vm_free(vm);
  lissom_executable_free(executable);
  return 0;
}
