#include "python/flatten.h"

#include <optional>

#include "base/error.h"
#include "format/type_text.h"
#include "python/gil.h"
#include "vm/input_path.h"

namespace lissom::python {
namespace {

constexpr size_t kStillOpen = SIZE_MAX;

bool is_sequence(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

size_t length(nb::handle sequence) { return static_cast<size_t>(Py_SIZE(sequence.ptr())); }

// Checked, because converting an earlier item ran Python code, which may have shortened the list.
nb::object item(nb::handle sequence, size_t index) {
  if (index >= length(sequence)) fail<InputError>("a list changed while it was being read");
  const auto get = PyList_Check(sequence.ptr()) ? PyList_GetItem : PyTuple_GetItem;
  return nb::borrow(get(sequence.ptr(), static_cast<Py_ssize_t>(index)));
}

}  // namespace

void Flattener::add(const Parameter& parameter, nb::object value) {
  parameter_ = parameter.name;
  if (layouts_[parameter.layout].is_leaf()) {
    return finish(arguments_.add_leaf(parameter.layout, read_leaf(value, parameter.layout)),
                  nullptr);
  }
  visit(std::move(value), parameter.layout);
  while (!open_.empty()) {
    OpenRecord& top = open_.back();
    const Variant& variant = layouts_[top.layout].variants[top.variant];
    if (top.next_field < variant.fields.size()) {
      visit_next_field(top, variant);
    } else {
      finish(arguments_.add_record(top.layout, top.variant, variant.fields.size()), top.node);
      open_.pop_back();
    }
  }
}

void Flattener::visit(nb::object value, size_t layout) {
  size_t* remembered = nullptr;
  // With no references but its parent's and ours, a value is neither shared nor starts a cycle.
  if (Py_REFCNT(value.ptr()) > 2) {
    const auto [entry, is_new] = visited_.try_emplace({value.ptr(), layout}, kStillOpen);
    if (!is_new && entry->second == kStillOpen) {
      fail<InputError>("input ", path(), " leads back to a value that contains it");
    }
    if (!is_new) return finish(entry->second, nullptr);
    leaves_.hold(value);  // or another object could come to have its address
    remembered = &entry->second;
  }
  if (layouts_[layout].is_leaf()) {
    return finish(arguments_.add_leaf(layout, read_leaf(value, layout)), remembered);
  }
  const size_t variant = match_variant(value, layout);
  open_.push_back({std::move(value), layout, variant, 0, 0, remembered});
}

void Flattener::visit_next_field(OpenRecord& record, const Variant& variant) {
  const size_t field = record.next_field++;
  const size_t layout = variant.fields[field].layout;
  const Layout::Kind kind = layouts_[record.layout].kind;
  if (kind == Layout::Kind::kUnion) return visit(record.value, layout);
  if (kind == Layout::Kind::kTuple) return visit(item(record.value, field), layout);
  if (kind == Layout::Kind::kList && is_sequence(record.value)) {
    if (field == kHead) return visit(item(record.value, record.position), layout);
    const size_t next = record.position + 1;
    OpenRecord tail{record.value, layout, match_cell(record.value, next, layout), next, 0, nullptr};
    return open_.push_back(std::move(tail));
  }
  const nb::handle name = converters_.variants[record.layout][record.variant].fields[field];
  nb::object value = nb::getattr(record.value, name, nb::handle());
  if (!value.is_valid()) fail<InputError>("input ", path(), " is not set");
  visit(std::move(value), layout);
}

void Flattener::finish(size_t node, size_t* remembered) {
  if (remembered) *remembered = node;
  arguments_.roots.push_back(node);
}

Argument Flattener::read_leaf(nb::handle value, size_t layout) {
  const DType dtype = layouts_[layout].dtype;
  if (layouts_[layout].kind == Layout::Kind::kString) {
    if (const auto text = leaves_.string(value, dtype)) return *text;
    if (!PyUnicode_Check(value.ptr())) reject(value, layout);
    fail<InputError>("input ", path(), " has a lone surrogate, which UTF-8 cannot encode");
  }
  try {
    return leaves_.tensor(value, dtype);
  } catch (nb::python_error& error) {
    // The path is added here, since spelling it out for every leaf would take quadratic time.
    if (error.matches(error_class("InputError"))) {
      const nb::str fault(error.value());
      error.value().attr("args") = nb::make_tuple(to_str("input " + path() + " ") + fault);
    }
    throw;
  }
}

size_t Flattener::match_variant(nb::handle value, size_t index) {
  const Layout& layout = layouts_[index];
  if (layout.kind == Layout::Kind::kTuple) {
    const size_t count = layout.variants[0].fields.size();
    if (is_sequence(value) ? length(value) == count : value.is_none() && count == 0) return 0;
    reject(value, index);
  }
  if (layout.kind == Layout::Kind::kList && is_sequence(value)) return match_cell(value, 0, index);
  if (layout.kind == Layout::Kind::kUnion) return match_member(value, index);
  if (!value.is_none()) return match_class(value, index);
  for (size_t variant = 0; variant < layout.variants.size(); ++variant) {
    const Variant& candidate = layout.variants[variant];
    if (candidate.name == "Nothing" && candidate.fields.empty()) return variant;
  }
  reject(value, index);
}

size_t Flattener::match_cell(nb::handle sequence, size_t position, size_t layout) const {
  const bool at_end = position >= length(sequence);
  const std::vector<Variant>& variants = layouts_[layout].variants;
  for (size_t variant = 0; variant < variants.size(); ++variant) {
    if (variants[variant].fields.empty() == at_end) return variant;
  }
  fail<InputError>("input ", path(), at_end ? " must not be empty" : " must be empty");
}

// Tensor members differ in rank. If none matches, the first is chosen, and reports the error.
size_t Flattener::match_member(nb::handle value, size_t layout) {
  const std::vector<Variant>& members = layouts_[layout].variants;
  std::optional<size_t> first;
  for (size_t member = 0; member < members.size(); ++member) {
    const std::vector<Field>& fields = members[member].fields;
    if (fields.empty() != value.is_none()) continue;
    if (!first) {
      first = member;
    } else if (!fields.empty() && has_rank_of(value, fields[0].layout)) {
      return member;
    }
  }
  if (!first) reject(value, layout);
  return *first;
}

bool Flattener::has_rank_of(nb::handle value, size_t layout) {
  return layouts_[layout].kind == Layout::Kind::kTensor &&
         read_leaf(value, layout).shape.size() == layouts_[layout].shape.size();
}

size_t Flattener::match_class(nb::handle value, size_t layout) {
  for (const KnownClass& known : classes_) {
    if (known.layout == layout && known.type.is(value.type())) return known.variant;
  }
  const nb::object key = call_python(converters_.key_of, value.type());
  const auto& variants = converters_.variants[layout];
  for (size_t variant = 0; variant < variants.size(); ++variant) {
    if (!variants[variant].key.equal(key)) continue;
    classes_.push_back({nb::borrow(value.type()), layout, variant});
    return variant;
  }
  for (const Variant& variant : layouts_[layout].variants) {
    if (key.is_none() || !to_str(variant.name).equal(key[0])) continue;
    fail<InputError>("input ", path(), " has other fields than ",
                     variant_text(converters_.module, variant));
  }
  reject(value, layout);
}

std::string Flattener::path() const {
  InputPath path(parameter_);
  for (const OpenRecord& record : open_) {
    const Layout& layout = layouts_[record.layout];
    path.descend(layout, layout.variants[record.variant], record.next_field - 1);
  }
  return path.text();
}

void Flattener::reject(nb::handle value, size_t layout) const {
  std::string found = value.is_none() ? "None" : nb::str(value.type().attr("__name__")).c_str();
  if (is_sequence(value)) found = concat("a ", found, " of length ", length(value));
  fail<InputError>("input ", path(), " must be ", type_text(converters_.module, layout), ", not ",
                   found);
}

}  // namespace lissom::python
