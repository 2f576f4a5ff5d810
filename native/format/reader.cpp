#include "format/reader.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/memory.h"
#include "format/container.h"
#include "format/verifier.h"
#include "system/cpu_features.h"

namespace lissom {
namespace {

constexpr size_t kMaxRegisters = size_t{1} << 24;
constexpr size_t kMaxRank = 64;  // NumPy's

// A bounds-checked cursor over one section of 64-bit integers and blobs.
class Table {
 public:
  Table(const Container& container, Section section, const Module& module)
      : rest_(container[section]),
        name_(kSectionNames[static_cast<size_t>(section)]),
        module_(module) {}

  template <class... Parts>
  [[noreturn]] void reject(Parts... parts) const {
    fail<LoadError>("its ", name_, " table is malformed: ", parts...);
  }

  int64_t integer() { return load_unaligned<int64_t>(take(sizeof(int64_t)).data()); }

  size_t below(size_t limit, const char* what) {
    const int64_t value = integer();
    if (static_cast<uint64_t>(value) >= limit) {
      reject(what, " ", value, " is out of range [0, ", limit, ")");
    }
    return static_cast<size_t>(value);
  }

  Bytes blob() { return take(static_cast<size_t>(integer())); }
  std::string_view string() { return module_.strings[below(module_.strings.size(), "string")]; }
  DType dtype() { return static_cast<DType>(below(kDTypeCount, "dtype")); }
  size_t layout() { return below(module_.layouts.size(), "layout"); }

  // A count, then that many items.
  template <class Read>
  auto list(Read read) {
    const size_t count = below(rest_.size() / sizeof(int64_t), "count");
    std::vector<decltype(read(*this))> items;
    items.reserve(count);
    for (size_t i = 0; i < count; ++i) items.push_back(read(*this));
    return items;
  }

  // A list that ends the section.
  template <class Read>
  auto last_list(Read read) {
    auto items = list(read);
    finish();
    return items;
  }

  bool is_finished() const { return rest_.empty(); }

  void finish() const {
    if (!is_finished()) reject(rest_.size(), " bytes follow its last entry");
  }

 private:
  Bytes take(size_t count) {
    if (count > rest_.size()) reject("it ends within an entry");
    const Bytes taken = rest_.slice(0, count);
    rest_ = rest_.slice(count, rest_.size() - count);
    return taken;
  }

  Bytes rest_;
  const char* name_;
  const Module& module_;
};

int64_t read_integer(Table& table) { return table.integer(); }
std::string_view read_string(Table& table) { return table.string(); }

std::string_view read_text(Table& table) {
  const Bytes text = table.blob();
  return {reinterpret_cast<const char*>(text.data()), text.size()};
}

Constant read_constant(Table& table) {
  Constant constant;
  constant.name = table.string();
  constant.dtype = table.dtype();
  constant.shape = table.list(read_integer);
  constant.is_table = table.below(2, "kind of constant") == 1;
  const auto bytes = dense_bytes(constant.dtype, constant.shape);
  if (!bytes) table.reject("a constant cannot have the shape [", join(constant.shape), "]");
  constant.bytes = static_cast<size_t>(*bytes);
  return constant;
}

void read_placement(Table table, Module& module) {
  module.late_file.bytes = static_cast<uint64_t>(table.integer());
  module.late_file.checksum = static_cast<uint64_t>(table.integer());
  for (Constant& constant : module.constants) {
    constant.is_late = table.below(module.late_file.bytes == 0 ? 1 : 2, "file") == 1;
    constant.offset = static_cast<size_t>(table.integer());
  }
  table.finish();
}

void locate(Constant& constant, const std::shared_ptr<const Mapping>& image, Bytes weights) {
  if (constant.offset % kAlignment != 0 || constant.offset > weights.size() ||
      constant.bytes > weights.size() - constant.offset) {
    fail<LoadError>("a constant of ", constant.bytes, " bytes cannot be at offset ",
                    constant.offset, " of its weights");
  }
  constant.home = image;
  constant.data = weights.data() + constant.offset;
  if (constant.is_table) constant.data = image->sparse_alias({constant.data, constant.bytes});
}

void locate_constants(Module& module, bool late, Bytes weights) {
  for (Constant& constant : module.constants) {
    if (constant.is_late == late)
      locate(constant, late ? module.late_image : module.image, weights);
  }
}

Step read_step(Table& table) {
  Step step{table.string(), table.below(kMaxRegisters, "item count"),
            table.below(kMaxRegisters, "local size")};
  if (step.items == 0) table.reject("a work-group has no items");
  return step;
}

Kernel read_kernel(Table& table) {
  Kernel kernel;
  kernel.name = table.string();
  kernel.inputs = table.below(kMaxRegisters, "input count");
  kernel.outputs = table.below(kMaxRegisters, "output count");
  kernel.sizes = table.below(kMaxRegisters, "size count");
  kernel.failures = table.list(read_string);
  kernel.device = table.below(2, "device");
  if (kernel.device == kAccelerator) kernel.steps = table.list(read_step);
  if (kernel.steps.size() > kernel.sizes) table.reject("a kernel has more steps than sizes");
  return kernel;
}

// Takes the build's code off the front of `code`.
Build read_build(Table& table, Bytes& code, const std::vector<Kernel>& kernels, size_t device) {
  Build build;
  build.target = table.string();
  build.architecture = table.string();
  build.features = table.list(read_string);
  const size_t size = table.below(code.size() + 1, "code size");
  build.code = code.slice(0, size);
  code = code.slice(size, code.size() - size);
  for (const Kernel& kernel : kernels) {
    build.offsets.push_back(kernel.device == device ? table.below(size, "code offset") : 0);
  }
  return build;
}

size_t choose_build(const std::vector<Build>& builds) {
  size_t nearest = 0;
  for (size_t index = 0; index < builds.size(); ++index) {
    const Build& build = builds[index];
    if (build.architecture != host_architecture()) continue;
    if (std::all_of(build.features.begin(), build.features.end(), host_has_feature)) return index;
    nearest = index;
  }
  return nearest;
}

CallSite read_site(Table& table, size_t kernels) {
  CallSite site;
  site.kernel = table.below(kernels, "kernel");
  site.nodes = table.list(read_string);
  site.details = table.string();
  return site;
}

Dimension read_dimension(Table& table) {
  Dimension dimension;
  dimension.kind = static_cast<Dimension::Kind>(table.below(3, "dimension kind"));
  if (dimension.kind == Dimension::Kind::kFixed) {
    dimension.size = static_cast<int64_t>(table.below(size_t{1} << 63, "size"));
  } else if (dimension.kind == Dimension::Kind::kNamed) {
    dimension.name = table.string();
  }
  return dimension;
}

// Layouts may refer to later ones, so the verifier checks these.
size_t read_layout_index(Table& table) { return static_cast<size_t>(table.integer()); }

Field read_item(Table& table) { return {{}, read_layout_index(table)}; }
Field read_field(Table& table) { return {table.string(), read_layout_index(table)}; }

Variant read_variant(Table& table) {
  return {static_cast<int64_t>(table.below(size_t{1} << 31, "tag")), table.string(),
          table.list(read_field)};
}

Variant read_member(Table& table) {
  return {static_cast<int64_t>(table.below(size_t{1} << 31, "tag")), {}, table.list(read_item)};
}

Layout read_layout(Table& table) {
  constexpr DType kByte = dtype_named("uint8");
  Layout layout;
  layout.kind = static_cast<Layout::Kind>(table.below(6, "layout kind"));
  switch (layout.kind) {
    case Layout::Kind::kTensor:
      layout.dtype = table.dtype();
      layout.shape = table.list(read_dimension);
      if (layout.shape.size() > kMaxRank) table.reject("a rank of ", layout.shape.size());
      break;
    case Layout::Kind::kString:
      layout.dtype = kByte;
      layout.shape.emplace_back();
      break;
    case Layout::Kind::kTuple: layout.variants.push_back({0, {}, table.list(read_item)}); break;
    case Layout::Kind::kUnion: layout.variants = table.list(read_member); break;
    case Layout::Kind::kData:
    case Layout::Kind::kList: layout.variants = table.list(read_variant);
  }
  return layout;
}

void number_symbols(Module& module) {
  std::map<std::string_view, size_t> symbols;
  for (Layout& layout : module.layouts) {
    for (Dimension& dimension : layout.shape) {
      if (dimension.kind != Dimension::Kind::kNamed) continue;
      dimension.symbol = symbols.try_emplace(dimension.name, symbols.size()).first->second;
    }
  }
  module.symbols = symbols.size();
}

Parameter read_parameter(Table& table) { return {table.string(), table.layout()}; }

Function read_function(Table& table) {
  Function function;
  function.name = table.string();
  function.is_public = table.below(2, "visibility") == 1;
  function.params = table.list(read_parameter);
  function.results = table.list(read_parameter);
  function.int_params = table.below(kMaxRegisters, "parameter count");
  function.int_results = table.below(kMaxRegisters, "result count");
  function.registers = table.below(kMaxRegisters, "register count");
  function.int_registers = table.below(kMaxRegisters, "register count");
  const Bytes code = table.blob();
  if (code.size() % sizeof(Word) != 0) table.reject("bytecode ends within a word");
  function.code.resize(code.size() / sizeof(Word));
  if (!code.empty()) std::memcpy(function.code.data(), code.data(), code.size());
  return function;
}

// The part that executables and libraries have in common.
std::shared_ptr<Module> read_kernels(const Container& container,
                                     std::shared_ptr<const Mapping> image) {
  auto module = std::make_shared<Module>();
  module->image = std::move(image);
  module->strings = Table(container, Section::kStrings, *module).last_list(read_text);
  Table table(container, Section::kKernels, *module);
  module->kernels = table.list(read_kernel);
  Bytes code = container[Section::kCode];
  module->builds =
      table.list([&](Table& entry) { return read_build(entry, code, module->kernels, kHost); });
  if (module->builds.empty()) table.reject("it has no target");
  if (table.below(2, "count of accelerators") == 1) {
    module->device_build = read_build(table, code, module->kernels, kAccelerator);
  }
  table.finish();
  for (const Kernel& kernel : module->kernels) {
    if (kernel.device >= module->device_count()) table.reject("a kernel's device has no target");
  }
  module->chosen_build = choose_build(module->builds);
  return module;
}

}  // namespace

std::shared_ptr<const Module> read_module(std::shared_ptr<const Mapping> image) {
  const Container container(*image, FileKind::kExecutable);
  const std::shared_ptr<Module> result = read_kernels(container, std::move(image));
  Module& module = *result;
  const auto table = [&](Section section) { return Table(container, section, module); };

  module.literals = table(Section::kLiterals).last_list(read_integer);
  module.constants = table(Section::kConstants).last_list(read_constant);
  read_placement(table(Section::kPlacement), module);
  locate_constants(module, /*late=*/false, container[Section::kWeights]);
  module.sites = table(Section::kSites).last_list([&](Table& entry) {
    return read_site(entry, module.kernels.size());
  });
  module.layouts = table(Section::kLayouts).last_list(read_layout);
  number_symbols(module);
  Table functions = table(Section::kFunctions);
  module.functions = functions.list(read_function);
  if (!functions.is_finished()) {
    module.fixed_names = functions.list([](Table& entry) { return entry.string(); });
  }
  if (!functions.is_finished()) module.glue = functions.string();
  functions.finish();
  verify(module);
  return result;
}

std::shared_ptr<const Module> read_library(std::shared_ptr<const Mapping> image) {
  const Container container(*image, FileKind::kLibrary);
  return read_kernels(container, std::move(image));
}

std::shared_ptr<const Module> bind_late_constants(const Module& module,
                                                  std::shared_ptr<const Mapping> image) {
  if (module.late_file.bytes == 0) fail<LoadError>("the executable has no late-bound constants");
  const Container container(*image, FileKind::kConstants);
  const Fingerprint found = container.fingerprint();
  if (found.bytes != module.late_file.bytes || found.checksum != module.late_file.checksum) {
    fail<LoadError>("it holds the constants of another executable");
  }
  auto bound = std::make_shared<Module>(module);
  bound->late_image = std::move(image);
  locate_constants(*bound, /*late=*/true, container[Section::kWeights]);
  return bound;
}

std::shared_ptr<const Module> share_constants(const Module& module,
                                              const std::vector<ConstantLocation>& locations) {
  auto bound = std::make_shared<Module>(module);
  auto& images = bound->shared_images;
  auto next = locations.begin();
  for (Constant& constant : bound->constants) {
    if (!std::exchange(constant.is_late, false)) continue;
    if (next == locations.end()) fail<LoadError>("a late-bound constant has no location");
    const auto& [image, offset] = *next++;
    constant.offset = offset;
    locate(constant, image, image->bytes());
    if (std::find(images.begin(), images.end(), image) == images.end()) images.push_back(image);
  }
  bound->late_file = {};
  return bound;
}

}  // namespace lissom
