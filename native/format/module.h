// A loaded executable. It is immutable, so any number of machines and threads can share it.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "format/instructions.h"
#include "system/mapping.h"

namespace lissom {

// The devices that bytecode can name: the CPU alone.
inline constexpr size_t kDeviceCount = 1;

struct Dimension {
  enum class Kind { kAny, kFixed, kNamed };

  Kind kind = Kind::kAny;
  int64_t size = 0;       // if fixed
  std::string_view name;  // if named
  // If named: the first place among the same function's inputs, or results, that has this name.
  size_t first_parameter = 0;
  size_t first_axis = 0;
};

struct Parameter {
  std::string_view name;
  DType dtype{};
  std::vector<Dimension> shape;
};

struct Function {
  std::string_view name;
  bool is_public = false;
  std::vector<Parameter> params, results;
  size_t int_params = 0, int_results = 0;
  size_t registers = 0, int_registers = 0;
  std::vector<Word> code;
};

struct Constant {
  std::string_view name;
  DType dtype{};
  std::vector<int64_t> shape;
  Bytes data;
};

struct Kernel {
  std::string_view name;
  size_t offset = 0;  // in Module::code
  size_t inputs = 0, outputs = 0, sizes = 0;
  std::vector<std::string_view> failures;
};

struct CallSite {
  size_t kernel = 0;
  std::vector<std::string_view> nodes;
  std::string_view details;  // JSON, for tools
};

struct Module {
  std::shared_ptr<const Mapping> image;  // every view below points into it

  std::vector<std::string_view> strings;
  std::vector<int64_t> literals;
  std::vector<Constant> constants;
  std::vector<Kernel> kernels;
  std::vector<CallSite> sites;
  std::vector<Function> functions;

  std::string_view target, architecture;
  std::vector<std::string_view> features;
  Bytes code;
};

}  // namespace lissom
