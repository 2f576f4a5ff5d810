#pragma once

#include <string>

namespace lissom {

// One entry of an on-disk cache. A damaged file is a miss, and a failure to write one is ignored.
// The file holds its whole key, so a hash collision is also only a miss.
class CacheEntry {
 public:
  CacheEntry(const std::string& folder, std::string key);

  // Empty on a miss.
  std::string read() const;
  void write(const std::string& value) const;

 private:
  const std::string key_, path_;
};

// $LISSOM_CACHE, or else `lissom` in the user's cache folder. Empty if neither is known.
std::string default_cache_folder();

}  // namespace lissom
