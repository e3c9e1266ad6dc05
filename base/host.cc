// Reads the host's limits and ids from Linux's /proc and /sys.
#include "base/host.h"

#include <arpa/inet.h>
#include <link.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <span>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace shardwell {
namespace {

// Returns the directories of this process's cgroup and its ancestors, each of which may set a
// limit. Under cgroup v1, a container sees its own cgroup at each controller's root.
std::vector<std::string> CgroupDirectories() {
  std::vector<std::string> directories = {"/sys/fs/cgroup", "/sys/fs/cgroup/cpu",
                                          "/sys/fs/cgroup/memory"};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string path = line.substr(3); path.size() > 1; path.resize(path.rfind('/'))) {
      directories.push_back("/sys/fs/cgroup" + path);
    }
  }
  return directories;
}

// Counts the cores in the affinity mask. Hyperthreads of one core have the same list of siblings,
// and so count once.
int PhysicalCores() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) != 0) {
    return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    std::string siblings = absl::StrCat(cpu);
    std::ifstream(
        absl::StrCat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

uint64_t SoftLimit(int resource) {
  rlimit limit{.rlim_cur = RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

}  // namespace

int UsableCores() {
  int64_t cores = PhysicalCores();
  for (const std::string& directory : CgroupDirectories()) {
    // cpu.max is cgroup v2's file, and the other two are v1's. Without a limit, the quota reads as
    // 0 (from "max") or -1.
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(directory + "/cpu.max") >> quota >> period;
    std::ifstream(directory + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(directory + "/cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

uint64_t UsableMemoryBytes() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const std::string& directory : CgroupDirectories()) {
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
      uint64_t limit = 0;
      std::ifstream(directory + name) >> limit;
      if (limit > 0) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

uint64_t ProcessMemoryLimit() { return std::min(SoftLimit(RLIMIT_DATA), SoftLimit(RLIMIT_AS)); }

uint64_t OpenFileLimit() { return SoftLimit(RLIMIT_NOFILE); }

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string BootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

std::string BuildId() {
  // The id is an ELF note in a PT_NOTE segment. A note is a header, a name and a description.
  const auto read_notes = [](dl_phdr_info* program, size_t /*size*/, void* id) {
    for (const ElfW(Phdr) & segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      const size_t align = std::max<size_t>(segment.p_align, 4);
      const auto padded = [align](size_t size) { return (size + align - 1) / align * align; };
      for (size_t offset = 0; segment.p_type == PT_NOTE && offset < segment.p_memsz;) {
        const ElfW(Addr) address = program->dlpi_addr + segment.p_vaddr + offset;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
        const auto* start = reinterpret_cast<const char*>(address);
        const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(start);
        const size_t description_offset = padded(sizeof(*note) + note->n_namesz);
        if (note->n_type == NT_GNU_BUILD_ID) {
          *static_cast<std::string*>(id) =
              absl::BytesToHexString({start + description_offset, note->n_descsz});
        }
        offset += description_offset + padded(note->n_descsz);
      }
    }
    // Stop after the first object, which is the executable.
    return 1;
  };
  std::string id;
  dl_iterate_phdr(read_notes, &id);
  return id;
}

bool IsLoopback(const std::string& host) {
  in_addr v4{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  return host == "localhost" || host == "::1" || host == "[::1]";
}

std::string JoinHostPort(std::string_view host, int port) {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

std::string RandomId() {
  thread_local absl::BitGen random;
  return absl::StrCat(absl::Hex(absl::Uniform<uint64_t>(random), absl::kZeroPad16),
                      absl::Hex(absl::Uniform<uint64_t>(random), absl::kZeroPad16));
}

}  // namespace shardwell
