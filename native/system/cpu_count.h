// How much CPU this process may use.
#pragma once

#include <optional>
#include <string>

namespace lissom {

// How many CPUs `allowed_cpu_set` gives.
int allowed_cpus();

// The tightest quota on the process's cgroup or its ancestors (v1 or v2), rounded up to whole CPUs.
// /proc and /sys are looked up under `root`.
std::optional<int> cgroup_cpu_quota(const std::string& root = "");

// The smaller of the two.
int usable_cpus();

}  // namespace lissom
