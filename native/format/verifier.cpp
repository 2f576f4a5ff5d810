#include "format/verifier.h"

#include <set>

#include "base/error.h"

namespace lissom {
namespace {

void check_index(const char* what, Word index, size_t count) {
  if (index < 0 || static_cast<size_t>(index) >= count) {
    fail<LoadError>(what, " ", index, " is out of range [0, ", count, ")");
  }
}

void check_count(const char* what, size_t given, size_t expected) {
  if (given != expected) fail<LoadError>("it has ", given, " ", what, " in place of ", expected);
}

class FunctionVerifier {
 public:
  FunctionVerifier(const Module& module, const Function& function)
      : module_(module), function_(function), instructions_(decode(function.code)) {}

  void run() const {
    check_signature();
    if (instructions_.empty() || instructions_.back().info().flow == Flow::kNext) {
      fail<LoadError>("control falls off the end");
    }
    for (size_t index = 0; index < instructions_.size(); ++index) {
      const Instruction& instruction = instructions_[index];
      try {
        check_operands(instruction);
        check_arity(instruction);
      } catch (const LoadError& error) {
        fail<LoadError>("instruction ", index, " (", instruction.info().mnemonic,
                        "): ", error.what());
      }
    }
  }

 private:
  void check_signature() const {
    if (function_.params.size() > function_.registers ||
        function_.int_params > function_.int_registers) {
      fail<LoadError>("it has more parameters than registers");
    }
    if (!function_.is_public) return;
    if (function_.int_params != 0 || function_.int_results != 0) {
      fail<LoadError>("a public function cannot take or give unboxed integers");
    }
    std::set<std::string_view> names;
    for (const Parameter& parameter : function_.params) {
      if (!names.insert(parameter.name).second) {
        fail<LoadError>("two parameters are named '", parameter.name, "'");
      }
    }
  }

  void check_operands(const Instruction& instruction) const {
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const OperandKind kind = instruction.info().operands[i].kind;
      for (Word word : instruction.operands[i]) check_operand(kind, word);
    }
  }

  void check_operand(OperandKind kind, Word word) const {
    switch (kind) {
      case OperandKind::Obj:
        if (word < 0) return check_index("constant", ~word, module_.constants.size());
        [[fallthrough]];
      case OperandKind::Reg: return check_index("register", word, function_.registers);
      case OperandKind::Int:
        if (word < 0) return check_index("literal", ~word, module_.literals.size());
        [[fallthrough]];
      case OperandKind::IntReg:
        return check_index("integer register", word, function_.int_registers);
      case OperandKind::Index: return check_index("index", word, size_t{1} << 31);
      case OperandKind::StringId: return check_index("string", word, module_.strings.size());
      case OperandKind::DTypeId: return check_index("dtype", word, kDTypeCount);
      case OperandKind::FunctionId: return check_index("function", word, module_.functions.size());
      case OperandKind::SiteId: return check_index("call site", word, module_.sites.size());
      case OperandKind::DeviceId: return check_index("device", word, module_.device_count());
      case OperandKind::Label:
        if (index_at(instructions_, word) == instructions_.size()) {
          fail<LoadError>("it jumps to word ", word, ", where no instruction starts");
        }
    }
  }

  void check_arity(const Instruction& instruction) const {
    const auto& operands = instruction.operands;
    switch (instruction.opcode) {
      case Opcode::op_kernel: {
        const Kernel& kernel = module_.kernels[module_.sites[operands[0][0]].kernel];
        check_count("inputs", operands[1].size(), kernel.inputs);
        check_count("outputs", operands[2].size(), kernel.outputs);
        check_count("sizes", operands[3].size(), kernel.sizes);
        for (Word output : operands[2]) {
          if (output < 0) fail<LoadError>("it writes to constant ", ~output);
        }
        return;
      }
      case Opcode::op_call:
      case Opcode::op_call_releasing: {
        const Function& callee = module_.functions[operands[0][0]];
        check_arguments(callee, operands[1].size(), operands[2].size());
        return check_results(callee, operands[3].size(), operands[4].size());
      }
      case Opcode::op_tail_call: {
        const Function& callee = module_.functions[operands[0][0]];
        check_arguments(callee, operands[1].size(), operands[2].size());
        return check_results(function_, callee.results.size(), callee.int_results);
      }
      case Opcode::op_return:
        return check_results(function_, operands[0].size(), operands[1].size());
      case Opcode::op_closure: {
        const Function& callee = module_.functions[operands[1][0]];
        if (operands[2].size() > callee.params.size() || operands[3].size() > callee.int_params) {
          fail<LoadError>("it captures more than '", callee.name, "' takes");
        }
        return;
      }
      default: return;
    }
  }

  static void check_arguments(const Function& callee, size_t objects, size_t integers) {
    check_count("arguments", objects, callee.params.size());
    check_count("integer arguments", integers, callee.int_params);
  }

  static void check_results(const Function& function, size_t objects, size_t integers) {
    check_count("results", objects, function.results.size());
    check_count("integer results", integers, function.int_results);
  }

  const Module& module_;
  const Function& function_;
  const std::vector<Instruction> instructions_;
};

bool is_list_cell(const Module& module, const Variant& variant) {
  const std::vector<Field>& fields = variant.fields;
  if (variant.name == "Nil") return fields.empty();
  return variant.name == "Cons" && fields.size() == 2 && fields[kHead].name == "head" &&
         fields[kTail].name == "tail" &&
         module.layouts[fields[kTail].layout].kind == Layout::Kind::kList;
}

bool is_union_member(const Module& module, const Variant& variant) {
  const std::vector<Field>& fields = variant.fields;
  return fields.empty() ||
         (fields.size() == 1 && module.layouts[fields[0].layout].kind != Layout::Kind::kUnion);
}

void check_layout(const Module& module, const Layout& layout) {
  std::set<int64_t> tags;
  std::set<std::pair<std::string_view, std::set<std::string_view>>> classes;
  for (const Variant& variant : layout.variants) {
    std::set<std::string_view> names;
    for (const Field& field : variant.fields) {
      if (field.layout >= module.layouts.size()) {
        fail<LoadError>("layout ", field.layout, " is out of range [0, ", module.layouts.size(),
                        ")");
      }
      if (!names.insert(field.name).second && layout.kind != Layout::Kind::kTuple) {
        fail<LoadError>(variant.name, " has two fields named '", field.name, "'");
      }
    }
    if (!tags.insert(variant.tag).second) fail<LoadError>("two variants have tag ", variant.tag);
    if (layout.kind == Layout::Kind::kUnion) {
      if (!is_union_member(module, variant)) {
        fail<LoadError>("a member of a union must have at most one field, which is no union");
      }
    } else if (!classes.emplace(variant.name, std::move(names)).second) {
      fail<LoadError>("two variants are named ", variant.name, " and have the same fields");
    }
    if (layout.kind == Layout::Kind::kList && !is_list_cell(module, variant)) {
      fail<LoadError>("a list must be Nil() or Cons(head, tail), whose tail is a list");
    }
  }
}

}  // namespace

void verify(const Module& module) {
  for (size_t index = 0; index < module.layouts.size(); ++index) {
    try {
      check_layout(module, module.layouts[index]);
    } catch (const LoadError& error) {
      fail<LoadError>("invalid layout ", index, ": ", error.what());
    }
  }
  std::set<std::string_view> names;
  for (const Function& function : module.functions) {
    try {
      if (!names.insert(function.name).second) fail<LoadError>("another function has this name");
      FunctionVerifier(module, function).run();
    } catch (const LoadError& error) {
      fail<LoadError>("invalid bytecode in function '", function.name, "': ", error.what());
    }
  }
}

}  // namespace lissom
