#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>

#include "base/kernel_abi.h"

namespace lissom {

// A loop estimated at fewer cycles than this (about 2.5 µs) runs on the caller's thread.
inline constexpr int64_t kParallelCycles = 8000;

struct Loop {
  Task task;
  const int64_t* closure;
  int64_t count;
  int64_t cost;  // estimated cycles for all iterations
  int64_t scratch_bytes;
  int64_t first = 0;  // the iterations are [first, first + count)
};

// Shares the iterations of one loop at a time between its caller and worker threads.
//
// Each thread owns a contiguous range, the same one whenever the loop is the same, so that what it
// prefetched or cached is what it needs next. It takes shrinking chunks from the front of its
// range, then steals from the back of the others. Work is only ever offered to a worker: the caller
// takes back offers that were not accepted, so it never waits for a thread that has not started.
class ThreadPool {
 public:
  // For at most `capacity` threads, the caller included. Workers start when first needed.
  explicit ThreadPool(int capacity);
  ~ThreadPool();

  // The process's pool, with a thread for each CPU that the process may run on. A forked child gets
  // a new one.
  static ThreadPool& shared();

  // Runs `loop` on at most `threads` threads; on the caller's alone if another loop has the pool.
  // If iterations fail, gives the status and the `detail` of the lowest one.
  Status run(const Loop& loop, int threads, int64_t* detail) noexcept;

 private:
  struct Job;
  struct Slot;

  struct Failure {
    Status status = kSuccess;
    int64_t begin = 0;
    int64_t detail[2] = {};
  };

  // Loops that follow each other more closely than workers fall asleep, as those of one call do.
  struct Burst {
    using Clock = std::chrono::steady_clock;
    Clock::duration busy{};  // the caller's time in them, measured only while the burst is short
    Clock::time_point end;   // of the last loop that was measured
    bool follows_short = false;
  };

  bool is_worth_waking(int64_t cost);
  int start_workers(int threads);
  void offer(const Job& job);
  void wake(int threads);
  void finish(int threads);
  void worker_loop(Slot& slot);
  void work(const Job& job, int index, void* scratch);
  void run_chunk(const Job& job, int64_t begin, int64_t end, void* scratch);

  const int capacity_;
  const std::unique_ptr<Slot[]> slots_;  // the first is the caller's

  // On another cache line than the members above, which workers read.
  alignas(128) std::atomic<bool> busy_{false};
  int started_ = 1;
  Burst burst_;
  std::mutex failure_mutex_;
  Failure failure_;
};

}  // namespace lissom
