#include "system/cpu_count.h"

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "system/affinity.h"

namespace lissom {
namespace {

// Empty if the file is missing.
std::string read_text(const std::string& path) {
  std::string text;
  if (std::FILE* file = std::fopen(path.c_str(), "re")) {
    char block[1024];
    while (size_t count = std::fread(block, 1, sizeof block, file)) text.append(block, count);
    std::fclose(file);
  }
  return text;
}

// `text` is "QUOTA PERIOD". A quota of "max" or -1 means that there is none.
std::optional<int> parse_quota(const std::string& text) {
  char* rest = nullptr;
  const long long quota = std::strtoll(text.c_str(), &rest, 10);
  const long long period = std::strtoll(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<long long>((quota - 1) / period + 1, INT_MAX));
}

std::optional<int> quota_of(const std::string& group) {
  if (auto quota = parse_quota(read_text(group + "/cpu.max"))) return quota;
  return parse_quota(read_text(group + "/cpu.cfs_quota_us") + " " +
                     read_text(group + "/cpu.cfs_period_us"));
}

void tighten(std::optional<int>& limit, std::optional<int> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

// In a container the path may name a group that is not mounted; the walk up still reaches the
// container's own, at the mount point.
std::optional<int> quota_along(const std::string& mount, std::string path) {
  std::optional<int> limit = quota_of(mount);
  for (size_t slash; (slash = path.rfind('/')) != std::string::npos; path.resize(slash)) {
    if (path != "/") tighten(limit, quota_of(mount + path));
  }
  return limit;
}

}  // namespace

int allowed_cpus() {
  if (const auto allowed = allowed_cpu_set()) return CPU_COUNT(&*allowed);
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

std::optional<int> cgroup_cpu_quota(const std::string& root) {
  const std::string groups = read_text(root + "/proc/self/cgroup");
  const std::string mounts = root + "/sys/fs/cgroup";
  std::optional<int> limit;
  for (size_t start = 0, end; (end = groups.find('\n', start)) != std::string::npos;
       start = end + 1) {
    // Each line is "ID:CONTROLLERS:PATH", with no controllers in v2.
    const size_t first = groups.find(':', start);
    const size_t second = groups.find(':', first + 1);
    if (first >= end || second >= end) continue;
    const std::string controllers = groups.substr(first + 1, second - first - 1);
    const std::string path = groups.substr(second + 1, end - second - 1);
    if (controllers.empty()) {
      tighten(limit, quota_along(mounts, path));
    } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
      tighten(limit, quota_along(mounts + "/" + controllers, path));
      tighten(limit, quota_along(mounts + "/cpu", path));
    }
  }
  return limit;
}

int usable_cpus() { return std::min(allowed_cpus(), cgroup_cpu_quota().value_or(INT_MAX)); }

}  // namespace lissom
