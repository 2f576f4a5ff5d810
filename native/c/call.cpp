#include "c/call.h"

#include <algorithm>

#include "base/error.h"
#include "format/type_text.h"

namespace lissom::c {
namespace {

const Function& find_function(const Module& module, std::string_view name) {
  std::vector<std::string_view> known;
  for (const Function& function : module.functions) {
    if (!function.is_public) continue;
    if (function.name == name) return function;
    known.push_back(function.name);
  }
  fail<InputError>("the executable has no function '", name, "'; it has ", join(known));
}

}  // namespace

Call::Call(std::shared_ptr<const Machine> machine, std::string_view function)
    : machine_(std::move(machine)),
      function_(find_function(machine_->module(), function)),
      inputs_(function_.params.size()) {
  for (const Parameter& parameter : function_.params) {
    input_names_.emplace_back(parameter.name);
    std::vector<int64_t> shape;
    for (const Dimension& dimension : tensor_layout(parameter, "input").shape) {
      shape.push_back(dimension.kind == Dimension::Kind::kFixed ? dimension.size : -1);
    }
    declared_shapes_.emplace_back(std::move(shape));
  }
  for (const Parameter& result : function_.results) {
    tensor_layout(result, "output");
    output_names_.emplace_back(result.name);
  }
}

DLTensor Call::input_type(std::string_view name) const {
  const size_t index = input_index(name);
  const DType dtype = tensor_layout(function_.params[index], "input").dtype;
  return declared_shapes_[index].describe(nullptr, dtype);
}

void Call::set_input(std::string_view name, const DLTensor& tensor) {
  const size_t index = input_index(name);
  inputs_[index].reset();  // if the new tensor is refused, the old one must not stay in use
  inputs_[index].emplace(name, tensor, tensor_layout(function_.params[index], "input").dtype);
}

void Call::invoke() {
  const auto previous = std::exchange(outputs_, std::nullopt);  // keep alive: they may be inputs
  Arguments arguments;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (!inputs_[index]) fail<InputError>("input '", input_names_[index], "' is not set");
    const size_t layout = function_.params[index].layout;
    arguments.roots.push_back(arguments.add_leaf(layout, inputs_[index]->read()));
  }
  Results results = machine_->invoke(function_, arguments);
  std::vector<std::shared_ptr<const Output>> outputs;
  for (size_t root : results.roots) {
    Result& result = results.leaves[results.nodes[root].index];
    result.make_dense();
    const bool is_on_host = result.device().is_host();
    outputs.push_back(std::make_shared<const Output>(is_on_host ? std::move(result)
                                                                : result.copied_to(cpu_device())));
  }
  outputs_ = std::move(outputs);
}

const std::shared_ptr<const Output>& Call::output(size_t index) const {
  if (!outputs_) fail<Error>("there are no outputs: lissom_invoke has not run, or it failed");
  if (index >= outputs_->size()) {
    fail<Error>("there is no output ", index, ": '", function_.name, "' has ", outputs_->size());
  }
  return (*outputs_)[index];
}

size_t Call::input_index(std::string_view name) const {
  const auto found = std::find(input_names_.begin(), input_names_.end(), name);
  if (found == input_names_.end()) {
    fail<InputError>("'", function_.name, "' has no input '", name, "': it takes ",
                     input_names_.empty() ? "none" : join(input_names_));
  }
  return static_cast<size_t>(found - input_names_.begin());
}

const Layout& Call::tensor_layout(const Parameter& parameter, const char* role) const {
  const Module& module = machine_->module();
  const Layout& layout = module.layouts[parameter.layout];
  if (layout.kind != Layout::Kind::kTensor) {
    fail<Error>("the C API passes only tensors, but ", role, " '", parameter.name, "' of '",
                function_.name, "' is ", type_text(module, parameter.layout));
  }
  return layout;
}

}  // namespace lissom::c
