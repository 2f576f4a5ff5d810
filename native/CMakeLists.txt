# The runtime as a C library. It needs no Python: cmake -S native -B build && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(lissom_runtime LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(LISSOM_WARNINGS -Wall -Wextra -Wpedantic -Wshadow CACHE INTERNAL "")

# The core knows nothing of Python, and is built for the architecture's baseline: one binary has to
# start on any CPU, if only to say which features a model needs.
add_library(lissom_core OBJECT
  format/container.cpp
  format/crc32c.cpp
  format/disassembler.cpp
  format/instructions.cpp
  format/reader.cpp
  format/type_text.cpp
  format/verifier.cpp
  opencl/api.cpp
  opencl/catalog.cpp
  opencl/device.cpp
  opencl/kernels.cpp
  system/affinity.cpp
  system/cpu_count.cpp
  system/cpu_features.cpp
  system/file_cache.cpp
  system/fork_safe_mutex.cpp
  system/limits.cpp
  system/mapping.cpp
  system/pages.cpp
  system/read_lease.cpp
  system/shared_file.cpp
  system/signals.cpp
  system/thread_pool.cpp
  vm/accelerator.cpp
  vm/allocator.cpp
  vm/boundary.cpp
  vm/cpu_device.cpp
  vm/device.cpp
  vm/growth.cpp
  vm/heap.cpp
  vm/interpreter.cpp
  vm/machine.cpp
  vm/messages.cpp
  vm/offload.cpp
  vm/path.cpp
  vm/prefix.cpp
  vm/random_streams.cpp
  vm/recorder.cpp
  vm/signature.cpp
  vm/timing.cpp
  vm/values.cpp
  vm/watch.cpp
)
target_include_directories(lissom_core PUBLIC .)
target_compile_options(lissom_core PRIVATE ${LISSOM_WARNINGS})
target_link_libraries(lissom_core PUBLIC -pthread)  # on RISC-V it also brings the small atomics
target_link_libraries(lissom_core PUBLIC ${CMAKE_DL_LIBS})
# Its loops run two or three times, where vectors and calls of memcpy only cost, and GCC would merge
# the handlers' jumps back into one.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(vm/interpreter.cpp PROPERTIES COMPILE_OPTIONS
    "-fno-tree-vectorize;-fno-tree-loop-distribute-patterns;-fno-crossjumping;-fno-gcse")
endif()
set_source_files_properties(system/limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

# Static, unless BUILD_SHARED_LIBS is set.
add_library(lissom c/api.cpp c/call.cpp c/tensors.cpp)
add_library(lissom::lissom ALIAS lissom)
target_include_directories(lissom PUBLIC include)
target_compile_options(lissom PRIVATE ${LISSOM_WARNINGS})
target_link_libraries(lissom PRIVATE lissom_core)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  install(TARGETS lissom)
  install(DIRECTORY include/ TYPE INCLUDE)
endif()
