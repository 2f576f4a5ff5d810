#include "system/shared_file.h"

#include <linux/magic.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "system/pages.h"
#include "system/signals.h"

namespace lissom {
namespace {

// A lease that was held a moment ago cannot have expired: that takes at least a second, and 45 by
// default. So calls ask the kernel only this often.
constexpr int64_t kTrustedNanoseconds = 500'000'000;

int64_t coarse_nanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

pid_t thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

// The file that a thread is copying, with the watcher's lock held. It is not thread-local,
// because a signal handler reads it.
std::atomic<pid_t> copying_thread{0};
SharedFile* file_being_copied = nullptr;

// A read-only mount is not enough, since another mount of the same files may be writable.
bool is_on_read_only_format(int descriptor) {
  constexpr uint32_t kErofsMagic = 0xe0f5e1e2;  // older headers lack it
  const uint32_t magic = file_system_of(descriptor);
  return magic == SQUASHFS_MAGIC || magic == kErofsMagic;
}

// Maps a file at `shift` bytes past the start of a huge page, or gives null.
std::byte* map_view(int descriptor, size_t bytes, size_t shift) {
  std::byte* const room = map_aligned(shift + bytes, PROT_NONE);
  if (!room) return nullptr;
  unmap_pages(room, shift);
  std::byte* const view = room + shift;
  if (mmap(view, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) == view) return view;
  unmap_pages(view, bytes);
  return nullptr;
}

}  // namespace

// The files that have a lease, and the thread that gets the leases' signals.
class LeaseWatcher {
 public:
  static LeaseWatcher& instance() {
    static LeaseWatcher* const watcher = new LeaseWatcher;  // files outlive static destructors
    return *watcher;
  }

  // The thread's id, or 0 if it cannot start.
  pid_t thread() {
    if (thread_ != 0) return thread_;
    intercept_bus_errors(recover);
    const BlockedSignals blocked;
    sem_init(&started_, 0, 0);
    pthread_t handle;
    if (pthread_create(&handle, nullptr, watch, this) != 0) return 0;
    pthread_detach(handle);
    while (sem_wait(&started_) != 0) continue;
    return thread_;
  }

  // Each lease takes a descriptor, and most of those are left to the application.
  bool has_room() const {
    rlimit limit{};
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 && files.size() < limit.rlim_cur / 4;
  }

  std::mutex mutex;  // guards this class, and the leases of its files
  std::unordered_set<SharedFile*> files;

 private:
  LeaseWatcher() {
    pthread_atfork([] { instance().before_fork(); }, [] { instance().after_fork_in_parent(); },
                   [] { instance().after_fork_in_child(); });
  }

  static void* watch(void* argument) {
    auto& self = *static_cast<LeaseWatcher*>(argument);
    pthread_setname_np(pthread_self(), "lissom-leases");
    self.thread_ = thread_id();
    sem_post(&self.started_);
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, ReadLease::kSignal);
    while (true) {
      sigwaitinfo(&awaited, nullptr);
      const std::lock_guard lock(self.mutex);
      for (SharedFile* file : self.files) file->check_lease();  // signals merge, so check all
    }
    return nullptr;
  }

  // When a stopped process resumes, a running call can meet a shortened file before the watcher
  // does. A fault interrupts no code that holds the lock, apart from the copy, so it is safe to
  // take.
  static bool recover(const std::byte* address) {
    if (copying_thread == thread_id()) {
      file_being_copied->replace_with_zeros();
      return file_being_copied->contains(address);
    }
    const std::lock_guard lock(instance().mutex);
    for (SharedFile* file : instance().files) {
      if (!file->contains(address)) continue;
      file->check_lease();
      return file->is_private_;
    }
    return false;
  }

  // A child needs leases of its own, since the parent may end its leases at any time. They are
  // taken before the fork, so that the child is never without one.
  void before_fork() {
    mutex.lock();
    for (SharedFile* file : files) {
      if (!file->lease_) continue;
      file->childs_lease_ = file->lease_->take_another(thread_);
      if (!file->childs_lease_ || file->lease_->state() != ReadLease::State::kHeld) {
        file->childs_lease_.reset();
        file->make_private();
      }
    }
  }

  void after_fork_in_parent() {
    for (SharedFile* file : files) file->childs_lease_.reset();
    mutex.unlock();
  }

  void after_fork_in_child() {
    thread_ = 0;
    for (SharedFile* file : files) {
      file->releasing_threads_ = 0;
      file->lease_ = std::move(file->childs_lease_);
      if (!file->lease_) continue;
      // A signal that was sent before now went to the parent, so the child looks for itself.
      thread() != 0 && file->lease_->notify(thread_) ? file->check_lease() : file->make_private();
    }
    mutex.unlock();
  }

  pid_t thread_ = 0;
  sem_t started_{};
};

// Initialised at start-up: a child forked during lazy initialisation would deadlock on its guard.
[[maybe_unused]] static const LeaseWatcher& early_lease_watcher = LeaseWatcher::instance();

std::unique_ptr<SharedFile> SharedFile::map(int descriptor) {
  std::unique_ptr<SharedFile> file(new SharedFile);
  if (is_on_read_only_format(descriptor)) {
    return file->map_views(descriptor) ? std::move(file) : nullptr;
  }
  LeaseWatcher& watcher = LeaseWatcher::instance();
  const std::lock_guard lock(watcher.mutex);
  if (!watcher.has_room() || watcher.thread() == 0) return nullptr;
  std::unique_ptr<ReadLease> lease = ReadLease::take(descriptor, watcher.thread());
  if (!lease || !file->map_views(descriptor)) return nullptr;
  watcher.files.insert(file.get());
  file->lease_ = std::move(lease);
  file->check_lease();
  return file;
}

SharedFile::~SharedFile() {
  {
    LeaseWatcher& watcher = LeaseWatcher::instance();
    const std::lock_guard lock(watcher.mutex);
    watcher.files.erase(this);
    if (lease_) std::exchange(lease_, nullptr)->end();
  }
  for (std::byte* view : {data_, alias_}) {
    if (view) unmap_pages(view, size_);
  }
}

bool SharedFile::map_views(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || status.st_size == 0) return false;
  size_ = static_cast<size_t>(status.st_size);
  // A file gets huge pages only where its offsets and its addresses are aligned alike.
  data_ = map_view(descriptor, size_, 0);
  if (!data_) return false;
  prefer_huge_pages(data_, size_);
  // Linux maps a file's whole huge page at the first touch, whatever the advice, unless that page
  // would straddle two page tables. Without room for this view, tables only cost more memory.
  if (size_ >= kHugePage) alias_ = map_view(descriptor, size_, kHugePage / 2);
  return true;
}

bool SharedFile::contains(const std::byte* address) const {
  const auto is_in = [&](std::byte* view) {
    return view && address >= view && address < view + size_;
  };
  return is_in(data_) || is_in(alias_);
}

const std::byte* SharedFile::sparse_alias(Bytes part) {
  const std::lock_guard lock(LeaseWatcher::instance().mutex);
  if (!alias_ || is_private_) return part.data();
  aliased_parts_.push_back(part);
  return alias_ + (part.data() - data_);
}

// Discarding would zero private pages, so `make_private` waits for the threads that are in here.
void SharedFile::release(Bytes part) {
  ++releasing_threads_;
  if (!is_private_) discard_pages(const_cast<std::byte*>(part.data()), part.size());
  --releasing_threads_;
}

void SharedFile::check_intact() {
  if (coarse_nanoseconds() < trusted_until_.load(std::memory_order_acquire)) return;
  const std::lock_guard lock(LeaseWatcher::instance().mutex);
  check_lease();
  if (is_lost_) {
    fail<LoadError>("the executable's file was opened for writing, and this process could not ",
                    "copy it first, because it was stopped or out of memory: load the file again");
  }
}

void SharedFile::check_lease() {
  if (!lease_) return;
  const int64_t now = coarse_nanoseconds();
  if (lease_->state() != ReadLease::State::kHeld) return make_private();
  trusted_until_ = now + kTrustedNanoseconds;
}

void SharedFile::make_private() {
  trusted_until_ = 0;  // calls wait for the outcome before they give any result
  is_private_ = true;
  while (releasing_threads_ != 0) sched_yield();
  const Bytes whole = bytes();
  file_being_copied = this;
  copying_thread = thread_id();
  if (!replace_view(data_, {&whole, 1}) || (alias_ && !replace_view(alias_, aliased_parts_)))
    replace_with_zeros();
  copying_thread = 0;
  if (!is_lost_) trusted_until_ = INT64_MAX;
  std::exchange(lease_, nullptr)->end();
}

// For when the file's bytes are lost. Zero pages need no memory, and running calls get no SIGBUS.
void SharedFile::replace_with_zeros() {
  is_lost_ = true;
  for (std::byte* view : {data_, alias_}) {
    if (view) mmap(view, size_, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }
}

// Puts private pages that hold `parts` in the place of a view, in one step for any reader.
bool SharedFile::replace_view(std::byte* view, Span<Bytes> parts) const {
  const auto is_leased = [&] { return lease_->state() != ReadLease::State::kExpired; };
  std::byte* const copy = map_aligned(size_, PROT_READ | PROT_WRITE);
  if (!copy) return false;
  if (view == data_) prefer_huge_pages(copy, size_);
  for (const Bytes part : parts) {
    for (size_t done = 0; done < part.size() && is_leased(); done += kHugePage) {
      const std::byte* const block = part.data() + done;
      std::memcpy(copy + (block - data_), block, std::min(kHugePage, part.size() - done));
    }
  }
  if (mprotect(copy, size_, PROT_READ) == 0 &&
      mremap(copy, size_, size_, MREMAP_MAYMOVE | MREMAP_FIXED, view) == view) {
    return is_leased();
  }
  unmap_pages(copy, size_);
  return false;
}

}  // namespace lissom
