#include "vm/messages.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/text.h"

namespace lissom {
namespace {

constexpr size_t kNodesShown = 3;

// If `text` starts with `opening`, an index below `limit` and "}", removes them and gives the
// index.
std::optional<size_t> take_field(std::string_view& text, std::string_view opening, size_t limit) {
  if (text.substr(0, opening.size()) != opening) return std::nullopt;
  const char* end = text.data() + text.size();
  size_t index = 0;
  const auto [stop, error] = std::from_chars(text.data() + opening.size(), end, index);
  if (error != std::errc() || stop == end || *stop != '}' || index >= limit) return std::nullopt;
  text.remove_prefix(static_cast<size_t>(stop + 1 - text.data()));
  return index;
}

struct Message {
  std::string text;
  bool names_a_node = false;
};

Message expand(std::string_view pattern, Span<int64_t> values, Span<std::string_view> nodes) {
  Message message;
  while (!pattern.empty()) {
    if (const auto value = take_field(pattern, "{", values.size())) {
      append(message.text, values[*value]);
    } else if (const auto node = take_field(pattern, "{node:", nodes.size())) {
      message.text += nodes[*node];
      message.names_a_node = true;
    } else {
      const std::string_view pair = pattern.substr(0, 2);
      message.text += pattern.front();
      pattern.remove_prefix(pair == "{{" || pair == "}}" ? 2 : 1);
    }
  }
  return message;
}

std::string origin(const Kernel& kernel, Span<std::string_view> nodes) {
  if (nodes.empty()) return concat("kernel ", kernel.name);
  const size_t shown = std::min(nodes.size(), kNodesShown);
  const auto quoted = [](std::string_view name) { return concat("'", name, "'"); };
  return concat(nodes.size() == 1 ? "node " : "nodes ", join(nodes.slice(0, shown), quoted),
                shown < nodes.size() ? concat(" and ", nodes.size() - shown, " more") : "");
}

}  // namespace

std::string format_message(std::string_view pattern, Span<int64_t> values) {
  return expand(pattern, values, {}).text;
}

std::string kernel_failure(const Module& module, const CallSite& site, Status status,
                           const int64_t* detail) {
  const Kernel& kernel = module.kernels[site.kernel];
  Message message;
  if (status == kNoScratchMemory) {
    message.text = concat("out of memory: cannot allocate ", detail[0], " bytes of scratch");
  } else if (status > 0 && static_cast<size_t>(status) <= kernel.failures.size()) {
    message = expand(kernel.failures[status - 1], {detail, 2}, site.nodes);
  } else {
    message.text = concat("a kernel failed with the unknown status ", status);
  }
  if (message.names_a_node) return message.text;
  return concat(message.text, " (in ", origin(kernel, site.nodes), ")");
}

}  // namespace lissom
