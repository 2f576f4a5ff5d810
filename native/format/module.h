// A loaded executable. It is immutable, so any number of machines and threads can share it.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "format/container.h"
#include "format/instructions.h"
#include "format/layout.h"
#include "system/mapping.h"

namespace lissom {

// The devices that bytecode can name. A machine binds them to real ones.
inline constexpr size_t kHost = 0, kAccelerator = 1;

struct Parameter {
  std::string_view name;
  size_t layout = 0;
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
  size_t bytes = 0;
  bool is_table = false;                // a run reads only some of its rows
  bool is_late = false;                 // it lies in a file of its own
  size_t offset = 0;                    // in the weights of the file that it lies in
  const std::byte* data = nullptr;      // null until that file is loaded
  std::shared_ptr<const Mapping> home;  // the image that holds `data`
};

// One launch on an accelerator.
struct Step {
  std::string_view entry;
  size_t items = 0, local_bytes = 0;  // of a work-group
};

struct Kernel {
  std::string_view name;
  size_t inputs = 0, outputs = 0, sizes = 0;
  std::vector<std::string_view> failures;
  size_t device = kHost;
  std::vector<Step> steps;  // the last size arguments give each step's work-group count
};

// All kernels of one device, for one target.
struct Build {
  std::string_view target, architecture;
  std::vector<std::string_view> features;
  Bytes code;
  std::vector<size_t> offsets;  // by kernel, in `code`; 0 for those of another device
};

struct CallSite {
  size_t kernel = 0;
  std::vector<std::string_view> nodes;
  std::string_view details;  // JSON, for tools
};

struct Module {
  std::shared_ptr<const Mapping> image;  // every view below points into it

  // The file of the late-bound constants, if there is one, and its image once it is loaded.
  Fingerprint late_file;
  std::shared_ptr<const Mapping> late_image;
  // Images that hold constants for this module and perhaps for others. See `share_constants`.
  std::vector<std::shared_ptr<const Mapping>> shared_images;

  std::vector<std::string_view> strings;
  std::vector<int64_t> literals;
  std::vector<Constant> constants;
  std::vector<Kernel> kernels;
  std::vector<CallSite> sites;
  std::vector<Layout> layouts;
  std::vector<Function> functions;
  std::vector<std::string_view> fixed_names;  // of weights, and of inputs that were compiled in
  std::string_view glue;                      // JSON that only Python reads, or empty
  size_t symbols = 0;                         // the number of distinct dimension names

  std::vector<Build> builds;
  // The first build that this CPU can run. If there is none, the one that errors should describe.
  size_t chosen_build = 0;

  std::optional<Build> device_build;  // the accelerator's

  // Throws a LoadError if the bytes of its files have been lost. See SharedFile.
  void check_intact() const {
    image->check_intact();
    if (late_image) late_image->check_intact();
    for (const auto& shared : shared_images) shared->check_intact();
  }

  const Build& build() const { return builds[chosen_build]; }
  const Build& build_for(size_t device) const { return device == kHost ? build() : *device_build; }
  size_t device_count() const { return device_build ? 2 : 1; }
  // The accelerator's target if there is one, and otherwise the CPU's.
  std::string_view target() const { return build_for(device_count() - 1).target; }
};

}  // namespace lissom
