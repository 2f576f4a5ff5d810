#include "vm/heap.h"

namespace lissom {
namespace {

// The most free objects kept of each kind. That is enough for any straight-line model, and does
// not retain a list of a million cells.
constexpr size_t kMaxRecycled = 8192;

void delete_object(Object* object) {
  switch (object->kind) {
    case ObjectKind::kStorage: return delete static_cast<Storage*>(object);
    case ObjectKind::kTensor: return delete static_cast<Tensor*>(object);
    case ObjectKind::kRecord: return delete static_cast<Record*>(object);
    case ObjectKind::kClosure: return delete static_cast<Closure*>(object);
  }
}

}  // namespace

Heap::~Heap() {
  for (FreeList& list : free_) {
    while (list.first) delete_object(std::exchange(list.first, list.first->next));
  }
}

// Works through a list, not by recursion, so a chain of any length is freed in constant stack.
void Heap::destroy(Object* object) noexcept {
  object->next = nullptr;
  Object* pending = object;
  const auto drop = [&](Object* child) {
    if (was_last_reference(child)) child->next = std::exchange(pending, child);
  };
  const auto drop_all = [&](std::vector<Object*>& children) {
    for (Object* child : children) drop(child);
    children.clear();
  };

  while (pending) {
    object = std::exchange(pending, pending->next);
    switch (object->kind) {
      case ObjectKind::kStorage: {
        auto* storage = static_cast<Storage*>(object);
        if (std::exchange(storage->owned, false)) {
          memory_.free(storage->data, static_cast<size_t>(storage->bytes), storage->device);
        }
        drop(std::exchange(storage->mirror, nullptr));
        storage->was_result = storage->writable = false;
        storage->donor = nullptr;
        storage->prefix.reset();
        break;
      }
      case ObjectKind::kTensor:
        static_cast<Tensor*>(object)->is_prefix = false;
        drop(std::exchange(static_cast<Tensor*>(object)->storage, nullptr));
        break;
      case ObjectKind::kRecord: drop_all(static_cast<Record*>(object)->fields); break;
      case ObjectKind::kClosure: drop_all(static_cast<Closure*>(object)->objects); break;
    }
    recycle(object);
  }
}

void Heap::recycle(Object* object) noexcept {
  memory_.refund(kObjectBytes);
  FreeList& list = free_[static_cast<size_t>(object->kind)];
  if (list.size == kMaxRecycled) return delete_object(object);
  object->next = std::exchange(list.first, object);
  ++list.size;
}

}  // namespace lissom
