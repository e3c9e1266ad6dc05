#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>

#include "base/log.h"
#include "cli/command.h"
#include "cli/stop_signal.h"
#include "cli/vllm_flags.h"

namespace {

// Each client's connection is a descriptor, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// For `chat`. The terminal library's own default lies in the toolchain, which a host may not have.
void UseSystemTerminals() {
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", /*replace=*/0);
}

}  // namespace

int main(int argc, char** argv) {
  shardwell::ExitOnStopSignalAsInit();
  shardwell::StartLog();
  RaiseDescriptorLimit();
  UseSystemTerminals();
  const shardwell::Command commands[] = {
      shardwell::kServe,       shardwell::kCoordinator, shardwell::kWorker, shardwell::kGenerate,
      shardwell::kChat,        shardwell::kStatus,      shardwell::kCache,  shardwell::kCacheLs,
      shardwell::kCacheVerify, shardwell::kCacheGc,     shardwell::kBench,  shardwell::kDoctor};
  const int code =
      shardwell::RunCommandLine(commands, shardwell::RespellVllmLine({argv + 1, argv + argc}));
  // No static destructor runs: a worker may leave a thread inside a store that hangs.
  std::fflush(nullptr);
  std::quick_exit(code);
}
