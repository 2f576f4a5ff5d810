// A function with its inputs and its last outputs, all of them tensors.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "c/tensors.h"
#include "vm/machine.h"

namespace lissom::c {

class Call {
 public:
  Call(std::shared_ptr<const Machine> machine, std::string_view function);

  const std::vector<std::string>& input_names() const { return input_names_; }
  const std::vector<std::string>& output_names() const { return output_names_; }
  DLTensor input_type(std::string_view name) const;

  void set_input(std::string_view name, const DLTensor& tensor);
  void invoke();
  const std::shared_ptr<const Output>& output(size_t index) const;

 private:
  size_t input_index(std::string_view name) const;
  const Layout& tensor_layout(const Parameter& parameter, const char* role) const;

  const std::shared_ptr<const Machine> machine_;
  const Function& function_;
  std::vector<std::string> input_names_, output_names_;
  std::vector<DenseShape> declared_shapes_;
  std::vector<std::optional<Input>> inputs_;
  std::optional<std::vector<std::shared_ptr<const Output>>> outputs_;
};

}  // namespace lissom::c
