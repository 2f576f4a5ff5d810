// Values as they enter and leave a call.
#pragma once

#include <optional>
#include <vector>

#include "base/dtype.h"
#include "vm/allocator.h"
#include "vm/prefix.h"

namespace lissom {

// Borrowed for the length of a call. Dense, row-major and element-aligned.
struct Argument {
  const std::byte* data = nullptr;
  DType dtype{};
  Shape shape;
  bool was_result = false;
  std::shared_ptr<const Prefix> prefix = nullptr;  // if so, `data` is not dense
  const Device* device = &cpu_device();            // or the machine's accelerator
  const Buffer* mirror = nullptr;                  // a copy that is on an accelerator already
  // Only if it is set may the call write to the memory. It is the caller's handle on its owner.
  void* donor = nullptr;
};

// A result may outlive the machine that made it. It shares its memory with nothing, unless it is a
// prefix or lies in a donated argument.
struct Result {
  // A copy, in memory of its own.
  static Result on(Device& device, const std::byte* host, DType dtype, Shape shape);
  Result copied_to(Device& device);

  // Call this before using `data`. It moves a prefix to dense memory of its own.
  void make_dense();

  Device& device() const;
  Argument as_argument() const;

  std::optional<Buffer> buffer;
  std::byte* data;  // within the buffer
  size_t bytes;
  DType dtype;
  std::vector<int64_t> shape;
  std::shared_ptr<const Prefix> prefix = nullptr;
  std::optional<Buffer> mirror = std::nullopt;  // of a stored input, which never changes
  void* donor = nullptr;                        // of the argument whose memory this is
  Device* donor_device = nullptr;
  std::shared_ptr<void> donor_owner = nullptr;  // for the caller to keep that memory alive
};

struct ValueNode {
  size_t layout;
  size_t index;        // of a leaf among the leaves; of a record's variant in its layout
  size_t first_field;  // of a record, in `fields`
};

// Nested values, flattened so that nothing that handles them has to recurse. A node comes after its
// fields, and any number of records may share it.
template <class Leaf>
struct ValueGraph {
  size_t add_leaf(size_t layout, Leaf leaf) {
    leaves.push_back(std::move(leaf));
    nodes.push_back({layout, leaves.size() - 1, 0});
    return nodes.size() - 1;
  }

  // Takes the record's fields off the end of `roots`.
  size_t add_record(size_t layout, size_t variant, size_t field_count) {
    const auto first = roots.end() - static_cast<ptrdiff_t>(field_count);
    nodes.push_back({layout, variant, fields.size()});
    fields.insert(fields.end(), first, roots.end());
    roots.erase(first, roots.end());
    return nodes.size() - 1;
  }

  void revoke_donations() {
    for (Leaf& leaf : leaves) leaf.donor = nullptr;
  }

  size_t field(const ValueNode& record, size_t index) const {
    return fields[record.first_field + index];
  }

  std::vector<ValueNode> nodes;
  std::vector<Leaf> leaves;
  std::vector<size_t> fields;
  std::vector<size_t> roots;  // a node for each parameter or result
};

using Arguments = ValueGraph<Argument>;
using Results = ValueGraph<Result>;

// The key under which a traversal remembers the node that it made for a shared object.
struct Visit {
  bool operator==(const Visit& other) const {
    return object == other.object && layout == other.layout;
  }
  struct Hash {
    size_t operator()(const Visit& visit) const noexcept {
      return reinterpret_cast<uintptr_t>(visit.object) / alignof(void*) + visit.layout;
    }
  };

  const void* object;
  size_t layout;
};

}  // namespace lissom
