// The registers and frames of one call. They live on the heap, so bytecode can recurse far deeper
// than native code.
#pragma once

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "format/module.h"
#include "vm/heap.h"

namespace lissom {

inline constexpr size_t kMaxCallDepth = 2'000'000;
inline constexpr size_t kMaxStackRegisters = size_t{1} << 26;  // of each kind: 512 MiB

// Where a function's results go, and what runs next. A null `pc` ends the call.
struct Continuation {
  const Word* pc = nullptr;
  operand::List<operand::Reg> results{};
  operand::List<operand::IntReg> int_results{};
};

// Values pass between frames through a staging area, so a tail call can drop its own frame before
// it builds the next. Every object register outside a live frame is null.
class Stack {
 public:
  Stack(Heap& heap, CallMemory& memory) : heap_(heap), memory_(memory) {}

  const Function& function() const { return *frames_.back().function; }
  // Valid until the next `push` or `replace`.
  Object** objects() { return objects_.data() + objects_top_ - function().registers; }
  int64_t* integers() { return integers_.data() + integers_top_ - function().int_registers; }

  void stage(Object* object) {
    staged_objects_.push_back(object);
    retain(object);
  }
  void stage(int64_t integer) { staged_integers_.push_back(integer); }
  Span<Object*> staged_objects() const { return staged_objects_; }
  Span<int64_t> staged_integers() const { return staged_integers_; }

  // Opens a frame whose parameters are the staged values.
  void push(const Function& function, const Continuation& continuation) {
    if (frames_.size() == frames_.capacity()) grow_frames(function);
    reserve(objects_top_ + function.registers, integers_top_ + function.int_registers, function);
    Frame& frame = frames_.emplace_back();
    frame.function = &function;
    frame.continuation = continuation;
    open_registers(function);
  }

  // The same in place of the top frame, whose continuation it keeps.
  void replace(const Function& function) {
    const Function& old = *frames_.back().function;
    if (&function != &old) {
      reserve(objects_top_ - old.registers + function.registers,
              integers_top_ - old.int_registers + function.int_registers, function);
      frames_.back().function = &function;
    }
    close_registers(old);
    open_registers(function);
  }

  Continuation pop() noexcept {
    const Frame frame = frames_.back();
    frames_.pop_back();
    close_registers(*frame.function);
    return frame.continuation;
  }

  // Moves the staged values into the result registers of the top frame.
  void deliver(const Continuation& continuation) noexcept {
    for (size_t i = 0; i < staged_objects_.size(); ++i) {
      heap_.release(std::exchange(objects()[continuation.results[i].word], staged_objects_[i]));
    }
    for (size_t i = 0; i < staged_integers_.size(); ++i) {
      integers()[continuation.int_results[i].word] = staged_integers_[i];
    }
    staged_objects_.clear();
    staged_integers_.clear();
  }

  // Releases everything, and the memory of an unusually deep recursion.
  void reset() noexcept {
    while (!frames_.empty()) pop();
    for (Object* object : staged_objects_) heap_.release(object);
    staged_objects_.clear();
    staged_integers_.clear();
    forget_if_large(frames_);
    forget_if_large(objects_);
    forget_if_large(integers_);
  }

 private:
  struct Frame {
    const Function* function;
    Continuation continuation;
  };

  void reserve(size_t objects, size_t integers, const Function& function) {
    if (objects > objects_.size()) grow(objects_, objects, function);
    if (integers > integers_.size()) grow(integers_, integers, function);
  }

  void open_registers(const Function& function) noexcept {
    Object** object = objects_.data() + objects_top_;
    for (Object* staged : staged_objects_) *object++ = staged;
    int64_t* integers = integers_.data() + integers_top_;
    const size_t given = staged_integers_.size();
    for (size_t i = 0, count = function.int_registers; i < count; ++i) {
      integers[i] = i < given ? staged_integers_[i] : 0;
    }
    objects_top_ += function.registers;
    integers_top_ += function.int_registers;
    staged_objects_.clear();
    staged_integers_.clear();
  }

  void close_registers(const Function& function) noexcept {
    Object** const end = objects_.data() + objects_top_;
    for (Object** slot = end - function.registers; slot != end; ++slot) {
      heap_.release(std::exchange(*slot, nullptr));
    }
    objects_top_ -= function.registers;
    integers_top_ -= function.int_registers;
  }

  template <class T>
  [[gnu::noinline]] void grow(std::vector<T>& slots, size_t size, const Function& function) {
    if (size > kMaxStackRegisters) {
      fail<ExecutionError>("recursion in '", function.name, "' passed the limit of ",
                           kMaxStackRegisters, " live registers");
    }
    enlarge(slots, std::min(2 * size, kMaxStackRegisters));
    slots.resize(slots.capacity());
  }

  [[gnu::noinline]] void grow_frames(const Function& function) {
    if (frames_.size() >= kMaxCallDepth) {
      fail<ExecutionError>("recursion in '", function.name, "' passed the limit of ", kMaxCallDepth,
                           " nested calls");
    }
    enlarge(frames_, std::min(2 * frames_.size() + 1, kMaxCallDepth));
  }

  template <class T>
  void enlarge(std::vector<T>& items, size_t capacity) {
    memory_.charge((capacity - items.capacity()) * sizeof(T));
    memory_.count_new_object();
    items.reserve(capacity);
  }

  template <class T>
  static void forget_if_large(std::vector<T>& items) {
    if (items.capacity() * sizeof(T) > kKeptBytes) items = std::vector<T>();
  }

  static constexpr size_t kKeptBytes = size_t{1} << 20;

  Heap& heap_;
  CallMemory& memory_;
  std::vector<Frame> frames_;
  std::vector<Object*> objects_, staged_objects_;
  std::vector<int64_t> integers_, staged_integers_;
  size_t objects_top_ = 0, integers_top_ = 0;
};

}  // namespace lissom
