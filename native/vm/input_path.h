#pragma once

#include <string>
#include <vector>

#include "format/layout.h"

namespace lissom {

// Where a value lies within an input, for messages: "'tree'.left.items[3]".
class InputPath {
 public:
  explicit InputPath(std::string_view parameter) : parameter_(parameter) {}

  void descend(const Layout& layout, const Variant& variant, size_t field);
  // Leaves out the middle of a long path.
  std::string text() const;

 private:
  std::string_view parameter_;
  std::vector<std::string> steps_;
  size_t cells_passed_ = 0;  // of the list at the end of the path
};

}  // namespace lissom
