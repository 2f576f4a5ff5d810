#include "vm/interpreter.h"

#include <tuple>

#include "base/error.h"
#include "base/memory.h"
#include "vm/messages.h"

namespace lissom {
namespace {

using namespace operand;

// What the watch is told that work costs, in cycles. Every loop has a jump or a call. A kernel adds
// a cycle for each byte of its tensors, and its parallel loops report their own cost.
constexpr int64_t kJumpCycles = 64;
constexpr int64_t kKernelCycles = 512;

class Interpreter {
 public:
  Interpreter(const Environment& environment, Workspace& workspace, Watch& watch)
      : environment_(environment),
        module_(*environment.module),
        literals_(module_.literals.data()),
        heap_(workspace.heap),
        stack_(workspace.stack),
        kernel_args_(workspace.kernel_args),
        watch_(watch) {}

  void run(const Function& function) {
    enter(function, {});
    while (pc_) {
      switch (static_cast<Opcode>(*pc_++)) {
#define X(mnemonic, flow, ...) \
  case Opcode::op_##mnemonic: execute<&Interpreter::op_##mnemonic, __VA_ARGS__>(); break;
        LISSOM_INSTRUCTIONS(X)
#undef X
      }
    }
  }

 private:
  // A handler whose parameters differ from its row in the table does not compile.
  template <auto Handler, class... Operands>
  [[gnu::always_inline]] void execute() {
    const std::tuple<Operands...> operands{Operands::read(pc_)...};  // braces: read in order
    std::apply([this](Operands... each) { (this->*Handler)(each...); }, operands);
  }

  // Registers

  int64_t get(Int source) const {
    return source.word < 0 ? literals_[~source.word] : integers_[source.word];
  }

  Object* get(Obj source) const {
    if (source.word < 0) return environment_.constants[~source.word];
    Object* object = objects_[source.word];
    if (!object) trap("register r", source.word, " is empty");
    return object;
  }

  template <class T>
  T& get_as(Obj source) const {
    Object* object = get(source);
    if (object->kind != T::kKind) {
      trap("expected ", kind_name(T::kKind), ", but found ", kind_name(object->kind));
    }
    return *static_cast<T*>(object);
  }

  [[gnu::always_inline]] void get_all(List<Int> sources, std::vector<int64_t>& values) const {
    values.clear();
    for (size_t i = 0; i < sources.size(); ++i) values.push_back(get(sources[i]));
  }

  void retain_all(List<Obj> sources, std::vector<Object*>& objects) const {
    objects.reserve(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) objects.push_back(retain(get(sources[i])));
  }

  void set(IntReg target, int64_t value) { integers_[target.word] = value; }
  // Takes over the caller's reference.
  void set(Reg target, Object* value) {
    heap_.release(std::exchange(objects_[target.word], value));
  }

  template <class... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] void trap(Parts... parts) const {
    fail<ExecutionError>(parts..., " (in function '", stack_.function().name, "')");
  }

  void spend(int64_t cycles) {
    if (!watch_.spend(cycles)) watch_.raise();
  }

  void op_move(Reg target, Obj source) { set(target, retain(get(source))); }
  void op_move_int(IntReg target, Int source) { set(target, get(source)); }

  void op_release(List<Reg> registers) {
    for (size_t i = 0; i < registers.size(); ++i) set(registers[i], nullptr);
  }

  // Sizes

  [[noreturn]] void overflow(Int a, const char* operation, Int b) const {
    trap("a size overflows 64 bits: ", get(a), operation, get(b));
  }

  void op_add(IntReg target, Int a, Int b) {
    int64_t sum;
    if (__builtin_add_overflow(get(a), get(b), &sum)) overflow(a, " + ", b);
    set(target, sum);
  }

  void op_sub(IntReg target, Int a, Int b) {
    int64_t difference;
    if (__builtin_sub_overflow(get(a), get(b), &difference)) overflow(a, " - ", b);
    set(target, difference);
  }

  void op_mul(IntReg target, Int a, Int b) {
    int64_t product;
    if (__builtin_mul_overflow(get(a), get(b), &product)) overflow(a, " * ", b);
    set(target, product);
  }

  void op_floordiv(IntReg target, Int a, Int b) {
    const int64_t dividend = get(a), divisor = get(b);
    if (divisor == 0) return set(target, 0);  // the sizes of empty tensors divide by zero
    if (divisor == -1 && dividend == INT64_MIN) overflow(a, " // ", b);
    const bool rounded_up = dividend % divisor != 0 && (dividend < 0) != (divisor < 0);
    set(target, dividend / divisor - rounded_up);
  }

  void op_min(IntReg target, Int a, Int b) { set(target, std::min(get(a), get(b))); }
  void op_max(IntReg target, Int a, Int b) { set(target, std::max(get(a), get(b))); }
  void op_equal(IntReg target, Int a, Int b) { set(target, get(a) == get(b)); }
  void op_less(IntReg target, Int a, Int b) { set(target, get(a) < get(b)); }

  void op_dim(IntReg target, Obj source, Index axis) {
    const std::vector<int64_t>& shape = get_as<Tensor>(source).shape;
    if (static_cast<size_t>(axis.word) >= shape.size()) {
      trap("a tensor of rank ", shape.size(), " has no axis ", axis.word);
    }
    set(target, shape[axis.word]);
  }

  void op_read_int(IntReg target, Obj source, Int index) {
    const Tensor& tensor = get_as<Tensor>(source);
    const DTypeInfo& dtype = info(tensor.dtype);
    int64_t offset;
    if (__builtin_mul_overflow(get(index), dtype.bytes, &offset) || offset < 0 ||
        offset >= tensor.bytes) {
      trap("element ", get(index), " is out of range [0, ", tensor.bytes / dtype.bytes, ")");
    }
    set(target, load_integer(tensor.data + offset, dtype));
  }

  int64_t load_integer(const std::byte* element, const DTypeInfo& dtype) const {
    if (dtype.kind == DTypeKind::kBool) return *element != std::byte{0};
    const bool is_signed = dtype.kind == DTypeKind::kSigned;
    if (!is_signed && dtype.kind != DTypeKind::kUnsigned) {
      trap("cannot read an integer from a tensor of ", dtype.name);
    }
    switch (dtype.bytes) {
      case 1: return widen<int8_t>(element, is_signed);
      case 2: return widen<int16_t>(element, is_signed);
      case 4: return widen<int32_t>(element, is_signed);
    }
    const auto value = load_unaligned<int64_t>(element);
    if (!is_signed && value < 0) trap("a size overflows 64 bits: ", static_cast<uint64_t>(value));
    return value;
  }

  template <class Signed>
  static int64_t widen(const std::byte* element, bool is_signed) {
    if (is_signed) return load_unaligned<Signed>(element);
    return load_unaligned<std::make_unsigned_t<Signed>>(element);
  }

  // Memory

  // Gives a tensor that has its dtype and shape a place in `storage`, `offset` bytes after `base`.
  void place(Tensor& tensor, Storage& storage, std::byte* base, int64_t offset) const {
    const auto bytes = dense_bytes(tensor.dtype, tensor.shape);
    if (!bytes) trap("a tensor cannot have the shape [", join(tensor.shape), "]");
    const int64_t room = storage.bytes - (base - storage.data);
    if (*bytes == 0) {
      offset = 0;  // an empty slice may start anywhere
    } else if (offset < 0 || offset > room - *bytes) {
      trap(*bytes, " bytes at offset ", offset, " do not fit in storage of ", room, " bytes");
    } else if (offset & (info(tensor.dtype).bytes - 1)) {
      trap("offset ", offset, " is not aligned for ", info(tensor.dtype).name);
    }
    tensor.storage = retain(&storage);
    tensor.data = base + offset;
    tensor.bytes = *bytes;
  }

  void op_alloc_storage(Reg target, Int bytes, DeviceId) {
    if (get(bytes) < 0) trap("cannot allocate ", get(bytes), " bytes");
    set(target, heap_.make_storage(get(bytes)).take());
  }

  void op_alloc_tensor(Reg target, Obj source, Int offset, DTypeId dtype, List<Int> dims) {
    Storage& storage = get_as<Storage>(source);
    auto tensor = heap_.make<Tensor>();
    tensor->dtype = static_cast<DType>(dtype.word);
    get_all(dims, tensor->shape);
    place(*tensor, storage, storage.data, get(offset));
    set(target, tensor.take());
  }

  void op_view(Reg target, Obj source, Int offset, List<Int> dims) {
    const Tensor& base = get_as<Tensor>(source);
    auto tensor = heap_.make<Tensor>();
    tensor->dtype = base.dtype;
    get_all(dims, tensor->shape);
    place(*tensor, *base.storage, base.data, get(offset));
    set(target, tensor.take());
  }

  void op_device_copy(Reg target, Obj source, DeviceId) {
    const Tensor& original = get_as<Tensor>(source);
    spend(original.bytes);
    const auto storage = heap_.make_storage(original.bytes);
    auto tensor = heap_.make<Tensor>();
    tensor->dtype = original.dtype;
    tensor->shape = original.shape;
    place(*tensor, *storage, storage->data, 0);
    environment_.device->copy(tensor->data, original.data, static_cast<size_t>(original.bytes));
    set(target, tensor.take());
  }

  void op_kernel(SiteId site, List<Obj> inputs, List<Obj> outputs, List<Int> sizes) {
    const size_t count = inputs.size() + outputs.size() + sizes.size();
    if (kernel_args_.size() < count) kernel_args_.resize(count);
    int64_t* next = kernel_args_.data();
    int64_t cycles = kKernelCycles;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = get_as<Tensor>(inputs[i]);
      *next++ = reinterpret_cast<intptr_t>(input.data);
      cycles += input.bytes;
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& output = get_as<Tensor>(outputs[i]);
      if (!output.storage->owned) trap("a kernel would write to an input or a constant");
      *next++ = reinterpret_cast<intptr_t>(output.data);
      cycles += output.bytes;
    }
    for (size_t i = 0; i < sizes.size(); ++i) *next++ = get(sizes[i]);

    int64_t detail[2];
    const Status status = environment_.device->launch(
        environment_.kernels[site.word], kernel_args_.data(), environment_.threads, watch_, detail);
    if (status != kSuccess) {
      if (watch_.has_stopped()) watch_.raise();
      fail<ExecutionError>(kernel_failure(module_, module_.sites[site.word], status, detail));
    }
    spend(cycles);
  }

  // Calls

  [[gnu::always_inline]] void stage(List<Obj> objects, List<Int> integers) {
    for (size_t i = 0; i < objects.size(); ++i) stack_.stage(get(objects[i]));
    for (size_t i = 0; i < integers.size(); ++i) stack_.stage(get(integers[i]));
  }

  void resume_top_frame() {
    code_ = stack_.function().code.data();
    objects_ = stack_.objects();
    integers_ = stack_.integers();
  }

  void enter(const Function& function, const Continuation& continuation) {
    spend(kJumpCycles);
    stack_.push(function, continuation);
    resume_top_frame();
    pc_ = code_;
  }

  void enter_in_place(const Function& function) {
    spend(kJumpCycles);
    stack_.replace(function);
    resume_top_frame();
    pc_ = code_;
  }

  // The verifier cannot know which function a closure holds, so its arity is checked here.
  const Function& stage_closure(Obj source, List<Obj> objects, List<Int> integers, size_t results,
                                size_t int_results) {
    const Closure& closure = get_as<Closure>(source);
    const Function& callee = module_.functions[closure.function];
    if (closure.objects.size() + objects.size() != callee.params.size() ||
        closure.integers.size() + integers.size() != callee.int_params ||
        results != callee.results.size() || int_results != callee.int_results) {
      trap("a closure of '", callee.name, "' is called with the wrong number of values");
    }
    for (Object* object : closure.objects) stack_.stage(object);
    for (int64_t integer : closure.integers) stack_.stage(integer);
    stage(objects, integers);
    return callee;
  }

  void op_call(FunctionId callee, List<Obj> objects, List<Int> integers, List<Reg> results,
               List<IntReg> int_results) {
    stage(objects, integers);
    enter(module_.functions[callee.word], {pc_, results, int_results});
  }

  void op_tail_call(FunctionId callee, List<Obj> objects, List<Int> integers) {
    stage(objects, integers);
    enter_in_place(module_.functions[callee.word]);
  }

  void op_call_closure(Obj closure, List<Obj> objects, List<Int> integers, List<Reg> results,
                       List<IntReg> int_results) {
    enter(stage_closure(closure, objects, integers, results.size(), int_results.size()),
          {pc_, results, int_results});
  }

  void op_tail_call_closure(Obj closure, List<Obj> objects, List<Int> integers) {
    const Function& caller = stack_.function();
    enter_in_place(
        stage_closure(closure, objects, integers, caller.results.size(), caller.int_results));
  }

  void op_return(List<Obj> objects, List<Int> integers) {
    stage(objects, integers);
    const Continuation continuation = stack_.pop();
    pc_ = continuation.pc;
    if (!pc_) return;
    stack_.deliver(continuation);
    resume_top_frame();
  }

  void op_closure(Reg target, FunctionId function, List<Obj> objects, List<Int> integers) {
    auto closure = heap_.make<Closure>();
    closure->function = static_cast<size_t>(function.word);
    retain_all(objects, closure->objects);
    get_all(integers, closure->integers);
    set(target, closure.take());
  }

  // Records

  void op_construct(Reg target, Index tag, List<Obj> fields) {
    auto record = heap_.make<Record>();
    record->tag = tag.word;
    retain_all(fields, record->fields);
    set(target, record.take());
  }

  void op_tag(IntReg target, Obj source) { set(target, get_as<Record>(source).tag); }

  void op_field(Reg target, Obj source, Index index) {
    const std::vector<Object*>& fields = get_as<Record>(source).fields;
    if (static_cast<size_t>(index.word) >= fields.size()) {
      trap("field ", index.word, " is out of range [0, ", fields.size(), ")");
    }
    set(target, retain(fields[index.word]));
  }

  // Control

  void op_jump(Label label) {
    spend(kJumpCycles);
    pc_ = code_ + label.word;
  }

  void op_branch(Int condition, Label if_nonzero, Label if_zero) {
    op_jump(get(condition) != 0 ? if_nonzero : if_zero);
  }

  void op_require(Int condition, StringId message, List<Int> sources) {
    if (get(condition) == 0) op_fail(message, sources);
  }

  [[noreturn, gnu::cold]] void op_fail(StringId message, List<Int> sources) {
    std::vector<int64_t> values;
    get_all(sources, values);
    fail<ExecutionError>(format_message(module_.strings[message.word], values));
  }

  const Environment environment_;
  const Module& module_;
  const int64_t* const literals_;
  Heap& heap_;
  Stack& stack_;
  std::vector<int64_t>& kernel_args_;
  Watch& watch_;

  // Of the top frame.
  const Word* code_ = nullptr;
  const Word* pc_ = nullptr;
  Object** objects_ = nullptr;
  int64_t* integers_ = nullptr;
};

}  // namespace

void interpret(const Environment& environment, const Function& function, Workspace& workspace,
               Watch& watch) {
  Interpreter(environment, workspace, watch).run(function);
}

}  // namespace lissom
