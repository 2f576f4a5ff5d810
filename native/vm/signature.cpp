#include "vm/signature.h"

#include <algorithm>

#include "base/error.h"
#include "format/type_text.h"
#include "vm/input_path.h"

namespace lissom {
namespace {

constexpr size_t kNone = SIZE_MAX;

class ArgumentChecker {
 public:
  ArgumentChecker(const Module& module, Span<Parameter> parameters, const Arguments& arguments)
      : module_(module), parameters_(parameters), arguments_(arguments), symbols_(module.symbols) {}

  void run() {
    if (arguments_.roots.size() != parameters_.size()) {
      fail<InputError>("expected ", parameters_.size(), " inputs, not ", arguments_.roots.size());
    }
    for (size_t index = 0; index < parameters_.size(); ++index) {
      check_layout(arguments_.roots[index], parameters_[index].layout);
    }
    for (size_t node = 0; node < arguments_.nodes.size(); ++node) {
      layout(node).is_leaf() ? check_leaf(node) : check_record(node);
    }
  }

 private:
  // The first use of a named dimension.
  struct Binding {
    size_t node = kNone;
    size_t axis = 0;
  };

  const Layout& layout(size_t node) const { return module_.layouts[arguments_.nodes[node].layout]; }
  const Argument& leaf(size_t node) const {
    return arguments_.leaves[arguments_.nodes[node].index];
  }
  const Variant& variant(size_t node) const {
    return layout(node).variants[arguments_.nodes[node].index];
  }
  std::string type(size_t node) const { return type_text(module_, arguments_.nodes[node].layout); }

  void check_layout(size_t node, size_t expected) const {
    if (arguments_.nodes[node].layout == expected) return;
    reject(node, "is ", type(node), ", but must be ", type_text(module_, expected));
  }

  void check_record(size_t node) const {
    const std::vector<Field>& fields = variant(node).fields;
    for (size_t index = 0; index < fields.size(); ++index) {
      check_layout(arguments_.field(arguments_.nodes[node], index), fields[index].layout);
    }
  }

  void check_leaf(size_t node) {
    const Layout& expected = layout(node);
    const Argument& given = leaf(node);
    if (given.dtype != expected.dtype) {
      reject(node, "has dtype ", info(given.dtype).name, ", but must have ",
             info(expected.dtype).name);
    }
    if (given.shape.size() != expected.shape.size()) {
      reject(node, "has rank ", given.shape.size(), " (shape [", join(given.shape),
             "]), but must have rank ", expected.shape.size(), ": its type is ", type(node));
    }
    if (!dense_bytes(given.dtype, given.shape)) {
      reject(node, "has the impossible shape [", join(given.shape), "]");
    }
    for (size_t axis = 0; axis < given.shape.size(); ++axis) {
      check_size(node, axis, given.shape[axis], expected.shape[axis]);
    }
  }

  void check_size(size_t node, size_t axis, int64_t size, const Dimension& dimension) {
    if (dimension.kind == Dimension::Kind::kFixed && size != dimension.size) {
      reject(node, "has ", size, " on axis ", axis, ", but must have ", dimension.size,
             ": its type is ", type(node));
    }
    if (dimension.kind != Dimension::Kind::kNamed) return;
    Binding& first = symbols_[dimension.symbol];
    if (first.node == kNone) first = {node, axis};
    const int64_t bound = leaf(first.node).shape[first.axis];
    if (size == bound) return;
    reject(node, "has ", size, " on axis ", axis, ", but ",
           first.node == node ? concat("its axis ", first.axis) : path_to(first.node), " set ",
           dimension.name, " to ", bound);
  }

  template <class... Parts>
  [[noreturn, gnu::cold]] void reject(size_t node, Parts... parts) const {
    fail<InputError>("input ", path_to(node), " ", parts...);
  }

  // Records come after their fields, so one forward pass finds all of a node's ancestors.
  std::string path_to(size_t node) const {
    const auto& roots = arguments_.roots;
    const auto root = [&] { return std::find(roots.begin(), roots.end(), node); };
    std::vector<std::pair<size_t, size_t>> climbed;  // record, field
    for (size_t record = node + 1; root() == roots.end(); ++record) {
      if (record >= arguments_.nodes.size()) return "that no parameter takes";
      if (layout(record).is_leaf()) continue;
      for (size_t field = 0; field < variant(record).fields.size(); ++field) {
        if (arguments_.field(arguments_.nodes[record], field) != node) continue;
        climbed.emplace_back(node = record, field);
        break;
      }
    }
    InputPath path(parameters_[static_cast<size_t>(root() - roots.begin())].name);
    for (auto step = climbed.rbegin(); step != climbed.rend(); ++step) {
      path.descend(layout(step->first), variant(step->first), step->second);
    }
    return path.text();
  }

  const Module& module_;
  const Span<Parameter> parameters_;
  const Arguments& arguments_;
  std::vector<Binding> symbols_;
};

}  // namespace

void check_arguments(const Module& module, Span<Parameter> parameters, const Arguments& arguments) {
  ArgumentChecker(module, parameters, arguments).run();
}

}  // namespace lissom
