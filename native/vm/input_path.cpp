#include "vm/input_path.h"

#include <utility>

#include "base/text.h"

namespace lissom {

void InputPath::descend(const Layout& layout, const Variant& variant, size_t field) {
  if (layout.kind == Layout::Kind::kUnion) return;
  if (layout.kind == Layout::Kind::kData) {
    steps_.push_back(concat(".", variant.fields[field].name));
  } else if (layout.kind == Layout::Kind::kTuple) {
    steps_.push_back(concat("[", field, "]"));
  } else if (field == kHead) {
    steps_.push_back(concat("[", std::exchange(cells_passed_, 0), "]"));
  } else {
    ++cells_passed_;
  }
}

std::string InputPath::text() const {
  constexpr size_t kStepsAtEachEnd = 8;
  std::string text = concat("'", parameter_, "'");
  for (size_t index = 0; index < steps_.size(); ++index) {
    if (index == kStepsAtEachEnd && steps_.size() > 3 * kStepsAtEachEnd) {
      index = steps_.size() - kStepsAtEachEnd;
      text += concat(".<", index - kStepsAtEachEnd, " more>");
    }
    text += steps_[index];
  }
  return cells_passed_ == 0 ? text : concat(text, "[", cells_passed_, ":]");
}

}  // namespace lissom
