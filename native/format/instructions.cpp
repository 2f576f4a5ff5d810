#include "format/instructions.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"

namespace lissom {
namespace {

using namespace operand;

template <class... Operands>
constexpr OperandType kOperandTypes[sizeof...(Operands)] = {Operands::kType...};

template <class... Operands>
constexpr InstructionInfo describe(const char* mnemonic, Flow flow) {
  return {mnemonic, flow, {kOperandTypes<Operands...>, sizeof...(Operands)}};
}

constexpr InstructionInfo kInstructions[] = {
#define X(mnemonic, flow, ...) describe<__VA_ARGS__>(#mnemonic, Flow::flow),
    LISSOM_INSTRUCTIONS(X)
#undef X
};

}  // namespace

Span<InstructionInfo> instruction_set() { return {kInstructions, std::size(kInstructions)}; }

std::vector<Instruction> decode(Span<Word> code) {
  std::vector<Instruction> instructions;
  size_t position = 0;
  const auto take = [&](Word count) {
    if (count < 0 || static_cast<size_t>(count) > code.size() - position) {
      fail<LoadError>("instruction ", instructions.size(), " runs past the end of the code");
    }
    position += count;
    return code.slice(position - count, count);
  };

  while (position < code.size()) {
    const size_t offset = position;
    const Word opcode = take(1)[0];
    if (static_cast<size_t>(opcode) >= std::size(kInstructions)) {
      fail<LoadError>("instruction ", instructions.size(), " has the unknown opcode ", opcode);
    }
    Instruction instruction{offset, static_cast<Opcode>(opcode), {}};
    instruction.operands.reserve(instruction.info().operands.size());
    for (OperandType type : instruction.info().operands) {
      instruction.operands.push_back(take(type.is_list ? take(1)[0] : 1));
    }
    instructions.push_back(std::move(instruction));
  }
  return instructions;
}

size_t index_at(const std::vector<Instruction>& instructions, Word offset) {
  const auto target = static_cast<size_t>(offset);
  const auto found = std::partition_point(instructions.begin(), instructions.end(),
                                          [&](const Instruction& i) { return i.offset < target; });
  if (found == instructions.end() || found->offset != target) return instructions.size();
  return static_cast<size_t>(found - instructions.begin());
}

}  // namespace lissom
