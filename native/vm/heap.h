// The objects that registers hold.
//
// An object belongs to one call on one thread, so its count is a plain integer. Only constants are
// shared, and they are immortal: nothing ever writes to them.
#pragma once

#include <cstdint>
#include <vector>

#include "base/dtype.h"
#include "vm/call_memory.h"
#include "vm/prefix.h"

namespace lissom {

enum class ObjectKind : uint8_t { kStorage, kTensor, kRecord, kClosure };

inline constexpr const char* kObjectKindNames[] = {"storage", "a tensor", "a record", "a closure"};

constexpr const char* kind_name(ObjectKind kind) {
  return kObjectKindNames[static_cast<size_t>(kind)];
}

struct Object {
  explicit Object(ObjectKind object_kind) : kind(object_kind) {}

  const ObjectKind kind;
  bool immortal = false;
  size_t references = 0;
  Object* next = nullptr;  // in a free list, or among the objects about to be freed
};

struct Storage : Object {
  static constexpr ObjectKind kKind = ObjectKind::kStorage;
  Storage() : Object(kKind) {}

  std::byte* data = nullptr;
  int64_t bytes = 0;
  bool owned = false;       // an input or a constant is borrowed
  bool writable = false;    // it is owned, donated, or a prefix's block that this call has grown
  bool was_result = false;  // an input that an earlier call made
  void* donor = nullptr;    // see `Argument`
  uint8_t device = kHost;
  uint32_t constant = 0;                 // its index in the module, if it is immortal
  Storage* mirror = nullptr;             // a copy on the other device, until a kernel writes here
  std::shared_ptr<const Prefix> prefix;  // set if `data` is a prefix's block
};

// Row-major, and dense unless it is its storage's prefix.
struct Tensor : Object {
  static constexpr ObjectKind kKind = ObjectKind::kTensor;
  Tensor() : Object(kKind) {}

  Storage* storage = nullptr;
  std::byte* data = nullptr;
  int64_t bytes = 0;
  DType dtype{};
  bool is_prefix = false;
  std::vector<int64_t> shape;
};

// Whether one reference is the only way to the tensor's memory, so that no one would see a write.
inline bool is_exclusive(const Tensor& tensor) {
  const Storage& storage = *tensor.storage;
  return (storage.owned || storage.donor) && tensor.references == 1 && storage.references == 1;
}

struct Record : Object {
  static constexpr ObjectKind kKind = ObjectKind::kRecord;
  Record() : Object(kKind) {}

  int64_t tag = 0;
  std::vector<Object*> fields;
};

struct Closure : Object {
  static constexpr ObjectKind kKind = ObjectKind::kClosure;
  Closure() : Object(kKind) {}

  size_t function = 0;
  std::vector<Object*> objects;
  std::vector<int64_t> integers;
};

template <class T>
T* retain(T* object) {
  if (!object->immortal) ++object->references;
  return object;
}

// Recycles objects, with the capacity of their vectors, so that a warm call never reaches malloc.
class Heap {
 public:
  // Holds one reference until `take()`, so that an error in between leaks nothing.
  template <class T>
  class Ref {
   public:
    Ref(Heap& heap, T* object) : heap_(heap), object_(object) {}
    Ref(const Ref&) = delete;
    ~Ref() { heap_.release(object_); }

    T* operator->() const { return object_; }
    T& operator*() const { return *object_; }
    T* take() { return std::exchange(object_, nullptr); }

   private:
    Heap& heap_;
    T* object_;
  };

  explicit Heap(CallMemory& memory) : memory_(memory) {}
  Heap(const Heap&) = delete;
  ~Heap();

  // A new object that holds no references.
  template <class T>
  Ref<T> make() {
    return {*this, new_object<T>()};
  }

  // Its contents are uninitialised.
  Ref<Storage> make_storage(int64_t bytes, size_t device) {
    Ref<Storage> storage = make<Storage>();
    storage->data = memory_.allocate(static_cast<size_t>(bytes), device);
    storage->bytes = bytes;
    storage->device = static_cast<uint8_t>(device);
    storage->owned = storage->writable = true;
    return {*this, storage.take()};
  }

  void release(Object* object) noexcept {
    if (was_last_reference(object)) destroy(object);
  }

 private:
  // What an object counts for against the memory limit: itself and a short vector, from malloc.
  static constexpr size_t kObjectBytes = 128;

  struct FreeList {
    Object* first = nullptr;
    size_t size = 0;
  };

  template <class T>
  T* new_object() {
    memory_.charge(kObjectBytes);
    FreeList& list = free_[static_cast<size_t>(T::kKind)];
    T* object = static_cast<T*>(list.first);
    if (object) {
      list.first = object->next;
      --list.size;
    } else {
      object = new T;
      memory_.count_new_object();
    }
    object->references = 1;
    return object;
  }

  static bool was_last_reference(Object* object) {
    return object && !object->immortal && --object->references == 0;
  }

  void destroy(Object* object) noexcept;
  void recycle(Object* object) noexcept;

  CallMemory& memory_;
  FreeList free_[std::size(kObjectKindNames)];
};

}  // namespace lissom
