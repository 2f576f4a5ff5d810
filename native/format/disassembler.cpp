#include "format/disassembler.h"

#include <algorithm>

#include "base/text.h"
#include "format/type_text.h"

namespace lissom {
namespace {

// Names come from the model, and must not be able to break a line or steer a terminal.
std::string printable(std::string_view text) {
  constexpr char kHex[] = "0123456789abcdef";
  std::string result;
  for (const char c : text) {
    if (const auto code = static_cast<unsigned char>(c); code < 0x20 || code == 0x7f) {
      result += {'\\', 'x', kHex[code >> 4], kHex[code & 15]};
    } else {
      result += c;
    }
  }
  return result;
}

std::string padded(std::string text, size_t width, bool align_right) {
  return text.insert(align_right ? 0 : text.size(), width - std::min(width, text.size()), ' ');
}

class FunctionPrinter {
 public:
  FunctionPrinter(const Module& module, const Function& function)
      : module_(module), function_(function), instructions_(decode(function.code)) {}

  std::string text() const {
    std::string text = printable(signature()) + "\n";
    text += concat("  ; ", function_.registers, " object registers, ", function_.int_registers,
                   " integer registers, ", instructions_.size(), " instructions\n");
    for (size_t index = 0; index < instructions_.size(); ++index) {
      text += concat(padded(concat(index), 6, true), "  ", printable(line(instructions_[index])));
      text += "\n";
    }
    return text;
  }

  std::vector<KernelCallText> kernel_calls() const {
    std::vector<KernelCallText> calls;
    for (size_t index = 0; index < instructions_.size(); ++index) {
      const Instruction& instruction = instructions_[index];
      if (instruction.opcode != Opcode::op_kernel) continue;
      calls.push_back({index, static_cast<size_t>(instruction.operands[0][0]),
                       items(instruction, 1), items(instruction, 2), items(instruction, 3)});
    }
    return calls;
  }

 private:
  // A private function may take and give any object, so its layouts mean nothing.
  std::string values(const std::vector<Parameter>& objects, size_t integers) const {
    std::vector<std::string> entries;
    for (const Parameter& object : objects) {
      entries.push_back(function_.is_public
                            ? concat(object.name, ": ", type_text(module_, object.layout))
                            : std::string(object.name));
    }
    entries.insert(entries.end(), integers, "int");
    return concat("(", join(entries), ")");
  }

  std::string signature() const {
    return concat(function_.is_public ? "" : "private ", "function ", function_.name,
                  values(function_.params, function_.int_params), " -> ",
                  values(function_.results, function_.int_results));
  }

  std::string line(const Instruction& instruction) const {
    std::vector<std::string> operands;
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const std::string text = join(items(instruction, i));
      operands.push_back(instruction.info().operands[i].is_list ? "[" + text + "]" : text);
    }
    return concat(padded(instruction.info().mnemonic, 13, false), " ", join(operands));
  }

  std::vector<std::string> items(const Instruction& instruction, size_t operand) const {
    std::vector<std::string> texts;
    for (Word word : instruction.operands[operand]) {
      texts.push_back(item(instruction.info().operands[operand].kind, word));
    }
    return texts;
  }

  std::string item(OperandKind kind, Word word) const {
    switch (kind) {
      case OperandKind::Reg:
      case OperandKind::Obj: return word < 0 ? concat("c", ~word) : concat("r", word);
      case OperandKind::IntReg:
      case OperandKind::Int: return word < 0 ? concat(module_.literals[~word]) : concat("i", word);
      case OperandKind::Label: return concat("@", index_at(instructions_, word));
      case OperandKind::StringId: return concat("\"", module_.strings[word], "\"");
      case OperandKind::DTypeId: return kDTypes[word].name;
      case OperandKind::FunctionId: return concat(module_.functions[word].name);
      case OperandKind::SiteId: return concat(module_.kernels[module_.sites[word].kernel].name);
      case OperandKind::DeviceId: return concat("device", word);
      case OperandKind::Index: break;
    }
    return concat(word);
  }

  const Module& module_;
  const Function& function_;
  const std::vector<Instruction> instructions_;
};

}  // namespace

std::string disassemble(const Module& module) {
  std::string text;
  for (const std::string& line : data_declarations(module)) text += printable(line) + "\n";
  for (const Function& function : module.functions) {
    text += concat(text.empty() ? "" : "\n", FunctionPrinter(module, function).text());
  }
  return text;
}

std::vector<KernelCallText> kernel_calls(const Module& module, const Function& function) {
  return FunctionPrinter(module, function).kernel_calls();
}

}  // namespace lissom
