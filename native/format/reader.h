// From the image of a file to a module. Each throws a LoadError that gives the cause.
#pragma once

#include <memory>

#include "format/module.h"

namespace lissom {

// Checks, parses and verifies a .lsm file.
std::shared_ptr<const Module> read_module(std::shared_ptr<const Mapping> image);

// A library of kernels, as a module that has nothing else.
std::shared_ptr<const Module> read_library(std::shared_ptr<const Mapping> image);

// `module` with its late-bound constants found in `image`, which must be the file they went to.
std::shared_ptr<const Module> bind_late_constants(const Module& module,
                                                  std::shared_ptr<const Mapping> image);

struct ConstantLocation {
  std::shared_ptr<const Mapping> image;
  size_t offset = 0;
};

// `module` with its late-bound constants at `locations`, in their order. They then count as its
// own.
std::shared_ptr<const Module> share_constants(const Module& module,
                                              const std::vector<ConstantLocation>& locations);

}  // namespace lissom
