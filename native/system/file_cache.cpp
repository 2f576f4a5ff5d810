#include "system/file_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"
#include "format/crc32c.h"
#include "system/mapping.h"

namespace lissom {
namespace {

uint32_t checksum(std::string_view text) {
  return crc32c_portable({reinterpret_cast<const std::byte*>(text.data()), text.size()});
}

std::string contents_for(const std::string& key, std::string_view value) {
  return concat(key, value, "\n", key.size(), " ", checksum(value));
}

// Entries become executable code, so no one else may write them.
void make_folders(const std::string& path) {
  for (size_t end = path.find('/', 1); end != path.npos; end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

}  // namespace

CacheEntry::CacheEntry(const std::string& folder, std::string key)
    : key_(std::move(key)), path_(concat(folder, "/", checksum(key_), "-", key_.size())) {}

std::string CacheEntry::read() const {
  try {
    const Mapping file = Mapping::copy_of_file(path_);
    const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
    const size_t end = text.rfind('\n');
    if (end == text.npos || end < key_.size()) return {};
    const std::string_view value = text.substr(key_.size(), end - key_.size());
    return text == contents_for(key_, value) ? std::string(value) : "";
  } catch (const Error&) {
    return {};
  }
}

void CacheEntry::write(const std::string& value) const {
  if (value.empty()) return;
  const std::string contents = contents_for(key_, value);
  make_folders(path_);
  // The checksum detects a partial write. A temporary file would be left by a killed process.
  unlink(path_.c_str());
  const int file = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return;
  const bool is_whole =
      ::write(file, contents.data(), contents.size()) == static_cast<ssize_t>(contents.size());
  if (close(file) != 0 || !is_whole) unlink(path_.c_str());
}

std::string default_cache_folder() {
  constexpr std::pair<const char*, const char*> kLocations[] = {
      {"LISSOM_CACHE", ""}, {"XDG_CACHE_HOME", "/lissom"}, {"HOME", "/.cache/lissom"}};
  for (const auto& [variable, below] : kLocations) {
    if (const char* root = std::getenv(variable); root && *root) return concat(root, below);
  }
  return {};
}

}  // namespace lissom
