// Building messages without iostreams, whose output depends on the process's locale.
#pragma once

#include <string>
#include <type_traits>

namespace lissom {

template <class Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::is_integral_v<Part>) {
    text += std::to_string(part);
  } else {
    text += part;
  }
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

// "a, b, c", where each entry is `show(item)`.
template <class Items, class Show>
std::string join(const Items& items, Show show) {
  std::string text;
  const char* separator = "";
  for (const auto& item : items) {
    text += concat(separator, show(item));
    separator = ", ";
  }
  return text;
}

template <class Items>
std::string join(const Items& items) {
  return join(items, [](const auto& item) { return item; });
}

}  // namespace lissom
