#pragma once

#include <string>

namespace lissom {

// A file that only saves time: a damaged one is a miss, and one that cannot be written is left out.
// It holds its whole key, so no hash is trusted.
class CacheEntry {
 public:
  CacheEntry(const std::string& folder, std::string key);

  // Empty on a miss.
  std::string read() const;
  void write(const std::string& value) const;

 private:
  const std::string key_, path_;
};

// LISSOM_CACHE, or else the user's. Empty if there is neither.
std::string usual_cache_folder();

}  // namespace lissom
