#include "system/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "base/memory.h"
#include "system/affinity.h"
#include "system/cpu_count.h"
#include "system/float_mode.h"
#include "system/pages.h"
#include "system/signals.h"

namespace lissom {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr auto kAcquire = std::memory_order_acquire;
constexpr auto kRelease = std::memory_order_release;

// Long enough to bridge the serial stretches of a model and the gap between back-to-back calls.
constexpr std::chrono::microseconds kSpinTime{400};
// Waking a worker takes the caller up to 10 µs, and the worker longer to arrive. So a burst that is
// shorter than this is faster without it.
constexpr std::chrono::microseconds kShortBurst{30};
// A loop that is estimated at this many cycles is no short burst, even alone.
constexpr int64_t kWakeCycles = 150000;
// The least work in a chunk, so that the atomic operation that claims it is negligible.
constexpr int64_t kChunkCycles = 1000;
// A chunk is this fraction of what is left in its range.
constexpr uint32_t kChunkDivisor = 3;
constexpr size_t kWorkerStackBytes = size_t{1} << 20;

void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

// Spins until `done()`, for at most kSpinTime.
template <class Done>
bool spin_until(Done done) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (true) {
    for (int i = 0; i < 128; ++i) {
      if (done()) return true;
      cpu_relax();
    }
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + kSpinTime;
    if (now >= *deadline) return false;
  }
}

void futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

// The calling thread's scratch block, or null if it cannot grow to `bytes`. Its first word is
// cleared, so that tasks can note there what the thread has already computed in this loop.
void* thread_scratch(int64_t bytes) {
  alignas(kAlignment) static std::byte nothing;
  if (bytes <= 0) return &nothing;

  thread_local struct Block {
    std::byte* data = nullptr;
    size_t size = 0;
    ~Block() { unmap_pages(data, size); }
  } block;
  if (const auto needed = static_cast<size_t>(bytes); needed > block.size) {
    // A huge page is physically contiguous, so a block meant to fit the L2 cache does.
    const size_t size = round_up(needed, needed > kHugePage / 16 ? kHugePage : kHugePage / 16);
    unmap_pages(block.data, block.size);
    block.data = map_pages(size);
    block.size = block.data ? size : 0;
  }
  if (block.data) std::fill_n(block.data, sizeof(int64_t), std::byte{0});
  return block.data;
}

// The unclaimed grains [front, back) of one range, in one word so that both ends move atomically.
struct alignas(8) GrainRange {
  uint32_t front, back;
};
constexpr int64_t kMaxGrains = int64_t{1} << 30;

int64_t divide_up(int64_t value, int64_t divisor) { return (value - 1) / divisor + 1; }

enum class Offer : uint32_t { kNone, kOpen, kAccepted, kQuit };

std::atomic<ThreadPool*> shared_pool{nullptr};

// A child has none of the workers, so it abandons the pool. Nor is the pool destroyed at exit, when
// other threads may still be using it.
[[maybe_unused]] const int pool_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { shared_pool.store(nullptr); });

}  // namespace

// Packed, so that a slot's first cache line holds it.
struct [[gnu::packed, gnu::aligned(4)]] ThreadPool::Job {
  Task task;
  const int64_t* closure;
  int64_t scratch_bytes;
  int64_t first, count;
  int64_t grain;  // iterations in the smallest chunk
  int threads;

  int64_t range_begin(int index) const {
    return first + count / threads * index + std::min<int64_t>(index, count % threads);
  }
};

// One thread's state. Its parts are 128 bytes apart because CPUs prefetch cache lines in pairs.
struct ThreadPool::Slot {
  // One cache line carries all that a worker needs to start.
  alignas(128) std::atomic<GrainRange> unclaimed{GrainRange{0, 0}};
  Job job{};
  std::atomic<Offer> offer{Offer::kNone};

  // These are seldom written, so they stay in the caller's cache.
  alignas(128) std::atomic<uint32_t> asleep{0};
  std::atomic<int> cpu{-1};  // where the worker was last seen
  int avoided_cpu = -1;
  pthread_t thread{};
  ThreadPool* pool = nullptr;

  void wait_for_offer() {
    const auto offered = [this] { return offer.load() != Offer::kNone; };
    while (true) {
      if (const int here = sched_getcpu(); here != cpu.load(kRelaxed)) cpu.store(here, kRelaxed);
      if (spin_until(offered)) return;
      asleep.store(1);
      if (offered()) asleep.store(0);
      while (asleep.load()) futex(asleep, FUTEX_WAIT_PRIVATE, 1);
    }
  }

  void wake() {
    asleep.store(0);
    futex(asleep, FUTEX_WAKE_PRIVATE, 1);
  }

  // Linux likes to wake a thread on its waker's CPU, where it would wait behind the caller for
  // milliseconds while other CPUs idle.
  void avoid(int callers_cpu) {
    if (callers_cpu < 0 || callers_cpu == avoided_cpu) return;
    avoided_cpu = callers_cpu;
    std::optional<cpu_set_t> allowed = allowed_cpu_set();
    if (!allowed) return;
    CPU_CLR(callers_cpu, &*allowed);
    if (CPU_COUNT(&*allowed) > 0) pthread_setaffinity_np(thread, sizeof *allowed, &*allowed);
  }

  // An empty result means that the range is used up.
  GrainRange claim(bool from_front) {
    GrainRange left = unclaimed.load(kRelaxed);
    while (left.front < left.back) {
      const uint32_t size = std::max(1u, (left.back - left.front) / kChunkDivisor);
      const uint32_t cut = from_front ? left.front + size : left.back - size;
      const GrainRange head{left.front, cut}, tail{cut, left.back};
      if (unclaimed.compare_exchange_weak(left, from_front ? tail : head, kRelaxed)) {
        return from_front ? head : tail;
      }
    }
    return left;
  }
};

ThreadPool::ThreadPool(int capacity) : capacity_(capacity), slots_(new Slot[capacity]) {}

ThreadPool::~ThreadPool() {
  for (int i = 1; i < started_; ++i) {
    slots_[i].offer.store(Offer::kQuit);
    slots_[i].wake();
    pthread_join(slots_[i].thread, nullptr);
  }
}

ThreadPool& ThreadPool::shared() {
  if (ThreadPool* pool = shared_pool.load(kAcquire)) return *pool;
  auto created = std::make_unique<ThreadPool>(allowed_cpus());
  ThreadPool* existing = nullptr;
  if (!shared_pool.compare_exchange_strong(existing, created.get())) return *existing;
  return *created.release();
}

Status ThreadPool::run(const Loop& loop, int threads, int64_t* detail) noexcept {
  if (loop.count <= 0) return kSuccess;
  void* scratch = thread_scratch(loop.scratch_bytes);
  if (!scratch) {
    detail[0] = loop.scratch_bytes;
    return kNoScratchMemory;
  }

  const int64_t worthwhile = loop.cost / (kParallelCycles / 2);
  threads = static_cast<int>(std::min<int64_t>({threads, capacity_, loop.count, worthwhile}));
  if (threads <= 1 || busy_.exchange(true, kAcquire)) {
    return loop.task(loop.closure, loop.first, loop.first + loop.count, scratch, detail);
  }

  threads = start_workers(threads);
  if (slots_[1].asleep.load(kRelaxed) && !is_worth_waking(loop.cost)) threads = 1;
  const int64_t grains = std::clamp<int64_t>(loop.cost / kChunkCycles, 1, kMaxGrains);
  const int64_t grain = std::max(loop.count / grains, divide_up(loop.count, kMaxGrains));
  const Job job{loop.task, loop.closure, loop.scratch_bytes, loop.first, loop.count,
                grain,     threads};
  offer(job);
  wake(threads);
  const bool is_timed = burst_.busy < kShortBurst;
  const auto start = is_timed ? Burst::Clock::now() : burst_.end;
  work(job, 0, scratch);
  finish(threads);
  if (is_timed) {
    burst_.end = Burst::Clock::now();
    burst_.busy += burst_.end - start;
  }

  const Status status = std::exchange(failure_.status, kSuccess);
  if (status != kSuccess) std::copy_n(failure_.detail, 2, detail);
  busy_.store(false, kRelease);
  return status;
}

// A burst is expected to be short if the last one was, until it proves longer.
bool ThreadPool::is_worth_waking(int64_t cost) {
  if (Burst::Clock::now() - burst_.end > kSpinTime) {
    burst_.follows_short = burst_.busy < kShortBurst;
    burst_.busy = {};
  }
  return !burst_.follows_short || burst_.busy >= kShortBurst || cost >= kWakeCycles;
}

// Returns how many of `threads` there are: the system may refuse to make more.
int ThreadPool::start_workers(int threads) {
  if (started_ >= threads) return threads;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kWorkerStackBytes);
  const BlockedSignals blocked;

  const auto worker_main = [](void* argument) -> void* {
    auto& slot = *static_cast<Slot*>(argument);
    slot.pool->worker_loop(slot);
    return nullptr;
  };
  for (; started_ < threads; ++started_) {
    Slot& slot = slots_[started_];
    slot.pool = this;
    if (pthread_create(&slot.thread, &attributes, worker_main, &slot) != 0) break;
    slot.avoid(sched_getcpu());
  }

  pthread_attr_destroy(&attributes);
  return started_;
}

void ThreadPool::offer(const Job& job) {
  // Every range is set before the first offer, because any worker may steal from any of them.
  for (int i = 0; i < job.threads; ++i) {
    const int64_t grains = divide_up(job.range_begin(i + 1) - job.range_begin(i), job.grain);
    slots_[i].unclaimed.store({0, static_cast<uint32_t>(grains)}, kRelaxed);
  }
  for (int i = 1; i < job.threads; ++i) {
    slots_[i].job = job;
    slots_[i].offer.store(Offer::kOpen, kRelease);
  }
}

void ThreadPool::wake(int threads) {
  // Either a worker about to sleep sees its offer, or this sees that it is asleep.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const int here = sched_getcpu();
  for (int i = 1; i < threads; ++i) {
    Slot& slot = slots_[i];
    const bool asleep = slot.asleep.load(kRelaxed);
    if (asleep || slot.cpu.load(kRelaxed) == here) slot.avoid(here);
    if (asleep) slot.wake();
  }
}

void ThreadPool::finish(int threads) {
  for (int i = 1; i < threads; ++i) {
    std::atomic<Offer>& offer = slots_[i].offer;
    Offer open = Offer::kOpen;
    if (offer.load(kRelaxed) == open && offer.compare_exchange_strong(open, Offer::kNone)) continue;
    const auto done = [&] { return offer.load(kAcquire) == Offer::kNone; };
    if (spin_until(done)) continue;
    while (!done()) sched_yield();
  }
}

void ThreadPool::worker_loop(Slot& slot) {
  pthread_setname_np(pthread_self(), "lissom-worker");
  set_float_mode(kDefaultFloatMode);  // a thread inherits the mode of the one that starts it
  const auto index = static_cast<int>(&slot - slots_.get());
  while (true) {
    slot.wait_for_offer();
    Offer seen = Offer::kOpen;
    if (slot.offer.compare_exchange_strong(seen, Offer::kAccepted, kAcquire)) {
      const Job job = slot.job;
      if (void* scratch = thread_scratch(job.scratch_bytes)) work(job, index, scratch);
      slot.offer.store(Offer::kNone, kRelease);
    } else if (seen == Offer::kQuit) {
      return;
    }
  }
}

void ThreadPool::work(const Job& job, int index, void* scratch) {
  for (int step = 0; step < job.threads; ++step) {
    const int owner = (index + step) % job.threads;
    const int64_t first = job.range_begin(owner);
    const int64_t size = job.range_begin(owner + 1) - first;
    while (true) {
      const GrainRange chunk = slots_[owner].claim(/*from_front=*/owner == index);
      if (chunk.front == chunk.back) break;
      run_chunk(job, first + chunk.front * job.grain,
                first + std::min(chunk.back * job.grain, size), scratch);
    }
  }
}

// A failure does not stop the loop, so the one that is reported does not depend on timing.
void ThreadPool::run_chunk(const Job& job, int64_t begin, int64_t end, void* scratch) {
  Failure outcome;
  outcome.begin = begin;
  outcome.status = job.task(job.closure, begin, end, scratch, outcome.detail);
  if (outcome.status == kSuccess) return;
  const std::lock_guard lock(failure_mutex_);
  if (failure_.status == kSuccess || begin < failure_.begin) failure_ = outcome;
}

}  // namespace lissom
