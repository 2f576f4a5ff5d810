#include "system/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/memory.h"
#include "system/cpu_count.h"
#include "system/pages.h"
#include "system/thread_pool.h"

namespace lissom {
namespace {

// Copying a smaller file costs less than taking a lease on it.
constexpr size_t kLeastSharedBytes = size_t{128} << 10;

std::string error_text(int code) { return std::generic_category().message(code); }

struct OpenFile {
  int descriptor;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

OpenFile open_to_read(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail<LoadError>("the path contains a null byte");
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail<LoadError>(error_text(errno));
  return {descriptor};
}

size_t regular_size(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) fail<LoadError>(error_text(errno));
  if (S_ISDIR(status.st_mode)) fail<LoadError>("it is a directory, not a file");
  if (!S_ISREG(status.st_mode)) fail<LoadError>("it is not a regular file");
  return static_cast<size_t>(status.st_size);
}

struct FileCopy {
  int descriptor;
  std::byte* data;
  size_t size;
};

// Each iteration reads one huge page. A failure's detail is errno, or 0 if the file ends early.
Status read_blocks(const int64_t* closure, int64_t begin, int64_t end, void*, int64_t* detail) {
  const auto& copy = *reinterpret_cast<const FileCopy*>(closure);
  const size_t last = std::min(end * kHugePage, copy.size);
  for (size_t next = begin * kHugePage; next < last;) {
    const ssize_t count = pread(copy.descriptor, copy.data + next, last - next, next);
    if (count > 0) {
      next += count;
    } else if (count == 0 || errno != EINTR) {
      detail[0] = count == 0 ? 0 : errno;
      return 1;
    }
  }
  return kSuccess;
}

Mapping read_whole(int descriptor) {
  const size_t size = regular_size(descriptor);
  Mapping mapping;
  try {
    mapping = Mapping::anonymous(size);
  } catch (const Error& error) {
    fail<LoadError>(error.what());
  }
  const FileCopy copy{descriptor, mapping.data(), size};
  const auto blocks = static_cast<int64_t>(round_up(size, kHugePage) / kHugePage);
  const Loop loop{read_blocks, reinterpret_cast<const int64_t*>(&copy), blocks,
                  static_cast<int64_t>(size), 0};
  int64_t detail[2] = {};
  if (ThreadPool::shared().run(loop, blocks > 1 ? usable_cpus() : 1, detail) != kSuccess) {
    fail<LoadError>(detail[0] ? error_text(static_cast<int>(detail[0]))
                              : "it was cut short while it was being read");
  }
  mapping.make_read_only();
  return mapping;
}

// Under systemd's MemoryDenyWriteExecute, pages cannot become executable, but a file can be mapped
// so from the start. This replaces the pages at `code` with such a file of the same bytes.
bool remap_as_executable_file(std::byte* code, size_t size) {
  const OpenFile file{memfd_create("lissom-kernels", MFD_CLOEXEC)};
  return file.descriptor >= 0 && write(file.descriptor, code, size) == static_cast<ssize_t>(size) &&
         mmap(code, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file.descriptor, 0) ==
             code;
}

}  // namespace

Mapping::~Mapping() {
  if (!is_borrowed_) unmap_pages(data_, size_);
}

Mapping Mapping::anonymous(size_t bytes) {
  Mapping mapping;
  if (bytes == 0) return mapping;
  mapping.data_ = map_pages(bytes);
  if (!mapping.data_) fail<Error>("out of memory: cannot map ", bytes, " bytes");
  mapping.size_ = bytes;
  return mapping;
}

Mapping Mapping::borrowed(Bytes bytes) {
  Mapping mapping;
  mapping.data_ = const_cast<std::byte*>(bytes.data());
  mapping.size_ = bytes.size();
  mapping.is_borrowed_ = true;
  return mapping;
}

Mapping Mapping::of_file(const std::string& path) {
  return of_descriptor(open_to_read(path).descriptor);
}

Mapping Mapping::of_descriptor(int descriptor) {
  std::optional<Mapping> mapping = shared(descriptor);
  return mapping ? std::move(*mapping) : read_whole(descriptor);
}

std::optional<Mapping> Mapping::shared(int descriptor) {
  auto file = regular_size(descriptor) >= kLeastSharedBytes ? SharedFile::map(descriptor) : nullptr;
  if (!file) return std::nullopt;
  Mapping mapping = borrowed(file->bytes());
  mapping.file_ = std::move(file);
  return mapping;
}

Mapping Mapping::copy_of_file(const std::string& path) {
  return read_whole(open_to_read(path).descriptor);
}

Mapping Mapping::of_memory(Bytes bytes) {
  if (gap_to_multiple(bytes.data(), kAlignment) == 0) return borrowed(bytes);
  Mapping mapping = anonymous(bytes.size());
  std::copy(bytes.begin(), bytes.end(), mapping.data_);
  mapping.make_read_only();
  return mapping;
}

Mapping Mapping::of_code(Bytes code) {
  Mapping mapping = anonymous(code.size());
  if (code.empty()) return mapping;
  std::copy(code.begin(), code.end(), mapping.data_);
  if (mprotect(mapping.data_, code.size(), PROT_READ | PROT_EXEC) != 0 &&
      !remap_as_executable_file(mapping.data_, code.size())) {
    fail<LoadError>("the system lets neither mprotect nor memfd_create make the kernels ",
                    "executable: ", error_text(errno));
  }
  auto* first = reinterpret_cast<char*>(mapping.data_);
  __builtin___clear_cache(first, first + code.size());
  return mapping;
}

void Mapping::make_read_only() {
  if (size_ > 0 && mprotect(data_, size_, PROT_READ) != 0) {
    fail<LoadError>("cannot change the protection of mapped memory: ", error_text(errno));
  }
}

}  // namespace lissom
