// Verified bytecode as text.
#pragma once

#include <string>
#include <vector>

#include "format/module.h"

namespace lissom {

// The data types, then every function: its signature, its counts and its instructions.
std::string disassemble(const Module& module);

// A `kernel` instruction, with its operands as the disassembly spells them.
struct KernelCallText {
  size_t instruction;
  size_t site;
  std::vector<std::string> inputs, outputs, sizes;
};

std::vector<KernelCallText> kernel_calls(const Module& module, const Function& function);

}  // namespace lissom
