#pragma once

#include <unordered_map>
#include <vector>

#include "python/converters.h"
#include "python/leaves.h"
#include "vm/values.h"

namespace lissom::python {

// Converts Python values to one call's arguments, and keeps their memory alive. It does not
// recurse, visits a shared value once, and refuses cycles. Destroy it with the GIL held.
class Flattener {
 public:
  explicit Flattener(const Converters& converters)
      : converters_(converters), layouts_(converters.module.layouts), leaves_(converters) {}

  // Throws an InputError that says where in `value` the fault lies.
  void add(const Parameter& parameter, nb::object value);

  Arguments& arguments() { return arguments_; }

 private:
  // A record whose fields are being visited.
  struct OpenRecord {
    nb::object value;
    size_t layout, variant;
    size_t position;  // of this cell, if `value` is a sequence that stands for a list
    size_t next_field;
    size_t* node;  // where a shared value's node is remembered, or null
  };

  struct KnownClass {
    nb::object type;
    size_t layout, variant;
  };

  void visit(nb::object value, size_t layout);
  void visit_next_field(OpenRecord& record, const Variant& variant);
  void finish(size_t node, size_t* remembered);

  Argument read_leaf(nb::handle value, size_t layout);
  size_t match_variant(nb::handle value, size_t layout);
  size_t match_cell(nb::handle sequence, size_t position, size_t layout) const;
  size_t match_member(nb::handle value, size_t layout);
  bool has_rank_of(nb::handle value, size_t layout);
  size_t match_class(nb::handle value, size_t layout);

  std::string path() const;
  [[noreturn]] void reject(nb::handle value, size_t layout) const;

  const Converters& converters_;
  const std::vector<Layout>& layouts_;
  LeafReader leaves_;
  Arguments arguments_;
  std::string_view parameter_;
  std::vector<OpenRecord> open_;
  std::vector<KnownClass> classes_;
  std::unordered_map<Visit, size_t, Visit::Hash> visited_;
};

}  // namespace lissom::python
