// Functions that the embedding program runs for the bytecode, because no kernel can.
#pragma once

#include <functional>

#include "vm/heap.h"

namespace lissom {

// Makes the call's next result on the host, and gives the memory to fill.
using MakeResult = std::function<std::byte*(DType, Shape)>;

// `function` numbers an entry of the module's glue. The inputs are dense, and on the host.
using CallExtern =
    std::function<void(size_t function, Span<const Tensor*> inputs, const MakeResult& make_result)>;

}  // namespace lissom
