cmake_minimum_required(VERSION 3.18)
project(run_model LANGUAGES C CXX)

add_subdirectory(../../native lissom)

add_executable(run_model run_model.c npy.c)
target_compile_options(run_model PRIVATE -Wall -Wextra -Wpedantic)
target_link_libraries(run_model PRIVATE lissom::lissom)
