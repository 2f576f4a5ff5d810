#include "format/type_text.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace lissom {
namespace {

// Tuples and lists are spelled out, and may contain themselves or double at every level.
constexpr int kMaxNestedLayouts = 64;

std::string size_text(const Dimension& dimension) {
  if (dimension.kind == Dimension::Kind::kFixed) return concat(dimension.size);
  return concat(dimension.kind == Dimension::Kind::kNamed ? dimension.name : "?");
}

class TypePrinter {
 public:
  explicit TypePrinter(const Module& module) : module_(module) {}

  std::string text(size_t index) {
    const Layout& layout = module_.layouts[index];
    switch (layout.kind) {
      case Layout::Kind::kTensor:
        return concat(info(layout.dtype).name, "[", join(layout.shape, size_text), "]");
      case Layout::Kind::kString: return "str";
      case Layout::Kind::kData: return alternatives(layout);
      case Layout::Kind::kUnion: return --budget_ < 0 ? "..." : members(layout);
      case Layout::Kind::kTuple: return --budget_ < 0 ? "..." : tuple(layout.variants[0].fields);
      case Layout::Kind::kList: return --budget_ < 0 ? "..." : list(layout);
    }
    return {};
  }

 private:
  static std::string alternatives(const Layout& layout) {
    std::string names;
    for (const Variant& variant : layout.variants) {
      names += concat(names.empty() ? "" : " | ", variant.name);
    }
    return names.empty() ? "Never" : names;
  }

  std::string members(const Layout& layout) {
    std::string types;
    for (const Variant& member : layout.variants) {
      types += concat(types.empty() ? "" : " | ",
                      member.fields.empty() ? "None" : text(member.fields[0].layout));
    }
    return types.empty() ? "Never" : types;
  }

  std::string tuple(const std::vector<Field>& items) {
    if (items.empty()) return "None";
    return concat("(", join(items, [&](const Field& item) { return text(item.layout); }),
                  items.size() == 1 ? ",)" : ")");
  }

  std::string list(const Layout& layout) {
    const auto cons = std::find_if(layout.variants.begin(), layout.variants.end(),
                                   [](const Variant& variant) { return !variant.fields.empty(); });
    if (cons == layout.variants.end()) return "list[Never]";
    return concat("list[", text(cons->fields[kHead].layout), "]");
  }

  const Module& module_;
  int budget_ = kMaxNestedLayouts;
};

}  // namespace

std::string type_text(const Module& module, size_t layout) {
  return TypePrinter(module).text(layout);
}

std::string variant_text(const Module& module, const Variant& variant) {
  const auto field_text = [&](const Field& field) {
    return concat(field.name, ": ", type_text(module, field.layout));
  };
  return concat(variant.name, "(", join(variant.fields, field_text), ")");
}

std::vector<std::string> data_declarations(const Module& module) {
  std::vector<std::string> lines;
  std::set<std::string> seen;
  for (const Layout& layout : module.layouts) {
    if (layout.kind != Layout::Kind::kData) continue;
    for (const Variant& variant : layout.variants) {
      std::string line = concat("data ", variant_text(module, variant), "  ; tag ", variant.tag);
      if (seen.insert(line).second) lines.push_back(std::move(line));
    }
  }
  return lines;
}

}  // namespace lissom
