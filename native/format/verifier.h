#pragma once

#include "format/module.h"

namespace lissom {

// Throws a LoadError unless the bytecode keeps the invariants that the interpreter relies on:
//
//  1. A function's code divides into whole instructions with known opcodes.
//  2. Control cannot fall off its end, and every jump lands on one of its instructions.
//  3. Its registers hold its parameters, and every register that it names.
//  4. Every constant, literal, string, dtype, function, call site and device that it names exists.
//  5. Kernel calls, calls and returns pass as many values of each kind as their receivers take, and
//     a closure captures no more than its function takes.
//  6. No kernel writes to a constant.
//  7. Function names are unique. A public function takes and gives objects alone, and its
//     parameters' names are unique.
//  8. A layout's fields name layouts that exist. Its variants can be told apart both by tag and by
//     name and field names, and no variant has two fields of one name.
//  9. A list's variants are Nil() and Cons(head, tail), whose tail is a list.
//
// What a register holds is known only at run time, so the interpreter checks that.
void verify(const Module& module);

}  // namespace lissom
