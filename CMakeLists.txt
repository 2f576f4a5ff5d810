cmake_minimum_required(VERSION 3.18)
project(lissom LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(LISSOM_WARNINGS -Wall -Wextra -Wpedantic -Wshadow)

set(LISSOM_SANITIZE "" CACHE STRING "The value of -fsanitize=, such as address,undefined")
if(LISSOM_SANITIZE)
  add_compile_options(-fsanitize=${LISSOM_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${LISSOM_SANITIZE})
endif()

find_package(Threads REQUIRED)

# The core knows nothing of Python, and is built for the architecture's baseline: one binary has to
# start on any CPU, if only to say which features a model needs.
add_library(lissom_core STATIC
  native/format/container.cpp
  native/format/crc32c.cpp
  native/format/disassembler.cpp
  native/format/instructions.cpp
  native/format/reader.cpp
  native/format/type_text.cpp
  native/format/verifier.cpp
  native/system/cpu_count.cpp
  native/system/cpu_features.cpp
  native/system/fork_safe_mutex.cpp
  native/system/limits.cpp
  native/system/mapping.cpp
  native/system/thread_pool.cpp
  native/vm/allocator.cpp
  native/vm/boundary.cpp
  native/vm/cpu_device.cpp
  native/vm/heap.cpp
  native/vm/interpreter.cpp
  native/vm/machine.cpp
  native/vm/messages.cpp
  native/vm/path.cpp
  native/vm/random_streams.cpp
  native/vm/recorder.cpp
  native/vm/signature.cpp
  native/vm/timing.cpp
  native/vm/watch.cpp
)
target_include_directories(lissom_core PUBLIC native)
target_compile_options(lissom_core PRIVATE ${LISSOM_WARNINGS})
target_link_libraries(lissom_core PUBLIC Threads::Threads)
# Its loops run two or three times, where vectors and calls of memcpy only cost, and GCC would merge
# the handlers' jumps back into one.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(native/vm/interpreter.cpp PROPERTIES COMPILE_OPTIONS
    "-fno-tree-vectorize;-fno-tree-loop-distribute-patterns;-fno-crossjumping;-fno-gcse")
endif()
set_source_files_properties(native/system/limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

option(LISSOM_PYTHON "Build the Python extension" ON)
if(LISSOM_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_core NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN lissom
    native/python/arguments.cpp
    native/python/bind_machine.cpp
    native/python/bind_module.cpp
    native/python/converters.cpp
    native/python/core.cpp
    native/python/flatten.cpp
    native/python/leaves.cpp
    native/python/observers.cpp
    native/python/results.cpp
    native/python/timers.cpp
  )
  target_compile_options(_core PRIVATE ${LISSOM_WARNINGS})
  target_link_libraries(_core PRIVATE lissom_core)
  install(TARGETS _core LIBRARY DESTINATION lissom)
endif()
