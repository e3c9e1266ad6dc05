#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "cli/command.h"

namespace {

// Lines for people: no source positions.
class TerminalLog final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const bool info = entry.log_severity() == absl::LogSeverity::kInfo;
    absl::FPrintF(stderr, "%s %s%s\n",
                  absl::FormatTime("%H:%M:%S", entry.timestamp(), absl::LocalTimeZone()),
                  info ? "" : "warning: ", entry.text_message());
  }
};

// Each client's connection is a descriptor, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int main(int argc, char** argv) {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  TerminalLog log;
  absl::AddLogSink(&log);
  RaiseDescriptorLimit();
  const shardwell::Command commands[] = {
      shardwell::kServe,   shardwell::kCoordinator, shardwell::kWorker,  shardwell::kGenerate,
      shardwell::kStatus,  shardwell::kCache,       shardwell::kCacheLs, shardwell::kCacheVerify,
      shardwell::kCacheGc, shardwell::kBench,       shardwell::kDoctor};
  const int code = shardwell::RunCommandLine(commands, argc, argv);
  // No static destructor runs: a worker may leave a thread inside a store that hangs.
  std::fflush(nullptr);
  std::quick_exit(code);
}
