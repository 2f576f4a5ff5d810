// Verified bytecode as text.
#pragma once

#include <string>
#include <vector>

#include "format/module.h"

namespace lissom {

// "float32[batch, 3, ?]"
std::string type_text(const Parameter& parameter);

// Every function: its signature, its register and instruction counts, then its instructions.
std::string disassemble(const Module& module);

// A `kernel` instruction, with its operands as the disassembly spells them.
struct KernelCall {
  size_t instruction;
  size_t site;
  std::vector<std::string> inputs, outputs, sizes;
};

std::vector<KernelCall> kernel_calls(const Module& module, const Function& function);

}  // namespace lissom
