#pragma once

#include <memory>

#include "format/module.h"

namespace lissom {

// Checks, parses and verifies the image of a .lsm file. Throws a LoadError that gives the cause.
std::shared_ptr<const Module> read_module(std::shared_ptr<const Mapping> image);

}  // namespace lissom
