// The entry point of the `shardwell` program, and its list of commands.
#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>

#include "base/log.h"
#include "cli/command.h"
#include "cli/stop_signal.h"

namespace {

// Raises the limit on open files as far as allowed. Each client's connection takes a descriptor,
// and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Points the line editor of `chat` at the system's terminfo database. The library's default path is
// inside the build toolchain, which the host may not have.
void UseSystemTerminfo() {
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", /*replace=*/0);
}

}  // namespace

int main(int argc, char** argv) {
  shardwell::ExitOnStopSignalAsInit();
  shardwell::StartLog();
  RaiseDescriptorLimit();
  UseSystemTerminfo();
  const shardwell::Command commands[] = {
      shardwell::kServe,    shardwell::kCoordinator, shardwell::kWorker,      shardwell::kPlan,
      shardwell::kGenerate, shardwell::kChat,        shardwell::kStatus,      shardwell::kResize,
      shardwell::kCache,    shardwell::kCacheLs,     shardwell::kCacheVerify, shardwell::kCacheGc,
      shardwell::kBench,    shardwell::kRunBatch,    shardwell::kDoctor};
  const int code = shardwell::RunCommandLine(commands, {argv + 1, argv + argc});
  // Exit without running static destructors, because a worker may still have a thread that is
  // blocked on a hung store.
  std::fflush(nullptr);
  std::quick_exit(code);
}
