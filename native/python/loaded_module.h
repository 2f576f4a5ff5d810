#pragma once

#include <memory>

#include "format/module.h"

namespace lissom::python {

// lissom._core.Module
struct LoadedModule {
  std::shared_ptr<const Module> module;
};

}  // namespace lissom::python
