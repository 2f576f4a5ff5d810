#include "format/reader.h"

#include <map>

#include "base/error.h"
#include "base/memory.h"
#include "format/container.h"
#include "format/verifier.h"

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
    if (!rest_.empty()) reject(rest_.size(), " bytes follow its last entry");
    return items;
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

Constant read_constant(Table& table, Bytes weights) {
  Constant constant;
  constant.name = table.string();
  constant.dtype = table.dtype();
  constant.shape = table.list(read_integer);
  const size_t offset = table.below(weights.size() + 1, "offset");
  const auto bytes = dense_bytes(constant.dtype, constant.shape);
  if (!bytes || offset % kAlignment != 0 || static_cast<size_t>(*bytes) > weights.size() - offset) {
    table.reject("a constant of shape [", join(constant.shape), "] cannot be at offset ", offset);
  }
  constant.data = weights.slice(offset, static_cast<size_t>(*bytes));
  return constant;
}

Kernel read_kernel(Table& table, Bytes code) {
  Kernel kernel;
  kernel.name = table.string();
  kernel.offset = table.below(code.size(), "code offset");
  kernel.inputs = table.below(kMaxRegisters, "input count");
  kernel.outputs = table.below(kMaxRegisters, "output count");
  kernel.sizes = table.below(kMaxRegisters, "size count");
  kernel.failures = table.list(read_string);
  return kernel;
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

Parameter read_parameter(Table& table) {
  Parameter parameter;
  parameter.name = table.string();
  table.below(1, "parameter kind");  // tensors are the only kind
  parameter.dtype = table.dtype();
  parameter.shape = table.list(read_dimension);
  if (parameter.shape.size() > kMaxRank) table.reject("a rank of ", parameter.shape.size());
  return parameter;
}

// Links each named dimension to the first of its name, so that a call compares no strings.
std::vector<Parameter> read_parameters(Table& table) {
  std::vector<Parameter> parameters = table.list(read_parameter);
  std::map<std::string_view, std::pair<size_t, size_t>> first;
  for (size_t index = 0; index < parameters.size(); ++index) {
    for (size_t axis = 0; axis < parameters[index].shape.size(); ++axis) {
      Dimension& dimension = parameters[index].shape[axis];
      if (dimension.kind != Dimension::Kind::kNamed) continue;
      std::tie(dimension.first_parameter, dimension.first_axis) =
          first.try_emplace(dimension.name, index, axis).first->second;
    }
  }
  return parameters;
}

Function read_function(Table& table) {
  Function function;
  function.name = table.string();
  function.is_public = table.below(2, "visibility") == 1;
  function.params = read_parameters(table);
  function.results = read_parameters(table);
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

}  // namespace

std::shared_ptr<const Module> read_module(std::shared_ptr<const Mapping> image) {
  const Container container(image->bytes());
  auto result = std::make_shared<Module>();
  Module& module = *result;
  const auto table = [&](Section section) { return Table(container, section, module); };

  module.image = std::move(image);
  module.code = container[Section::kCode];
  module.strings = table(Section::kStrings).last_list(read_text);
  module.literals = table(Section::kLiterals).last_list(read_integer);
  module.constants = table(Section::kConstants).last_list([&](Table& entry) {
    return read_constant(entry, container[Section::kWeights]);
  });

  Table kernels = table(Section::kKernels);
  module.target = kernels.string();
  module.architecture = kernels.string();
  module.features = kernels.list(read_string);
  module.kernels = kernels.last_list([&](Table& entry) { return read_kernel(entry, module.code); });

  module.sites = table(Section::kSites).last_list([&](Table& entry) {
    return read_site(entry, module.kernels.size());
  });
  module.functions = table(Section::kFunctions).last_list(read_function);
  verify(module);
  return result;
}

}  // namespace lissom
