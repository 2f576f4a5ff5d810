#pragma once

#include <sched.h>

#include <optional>

namespace lissom {

// The CPUs on which a call from this thread may run, or nothing if the system does not say.
//
// That is the thread's affinity mask, unless OpenMP has narrowed it. Under OMP_PROC_BIND, OpenMP
// pins the first thread to one of its places, which says nothing of the process. The answer is
// then all its places, which lie within what taskset or a cpuset allowed.
std::optional<cpu_set_t> allowed_cpu_set();

}  // namespace lissom
