// The `doctor` command, which checks that this host can run a server.
#include <sys/statvfs.h>

#include <cstdio>
#include <memory>

#include "absl/strings/str_format.h"
#include "base/gpu_features.h"
#include "base/host.h"
#include "base/status.h"
#include "cli/command.h"
#include "cli/nccl_trial.h"
#include "cli/terminal.h"
#include "worker/diagnostics/doctor_checks.h"

namespace shardwell {
namespace {

// Prints a line for each check as it completes, and counts the failures.
class Report {
 public:
  void Add(std::string_view topic, const absl::StatusOr<std::string>& finding) {
    PrintLineF("%-5s %-12s %s", finding.ok() ? "ok" : "FAIL", topic,
               finding.ok() ? std::string_view(*finding) : finding.status().message());
    std::fflush(stdout);
    failures_ += finding.ok() ? 0 : 1;
  }

  absl::Status Verdict() const {
    if (failures_ == 0) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(failures_, " of the checks failed"));
  }

 private:
  int failures_ = 0;
};

// Checks the free space in /dev/shm. NCCL needs more than the 64 MB that a container gets by
// default, while CPU ranks need very little.
absl::StatusOr<std::string> CheckSharedMemory(bool several_gpus) {
  struct statvfs stats{};
  if (statvfs("/dev/shm", &stats) != 0) return absl::ErrnoToStatus(errno, "/dev/shm");
  const uint64_t free_mib = stats.f_bavail * stats.f_frsize >> 20;
  const uint64_t needed_mib = several_gpus ? 1024 : 8;
  if (free_mib >= needed_mib) return absl::StrCat(free_mib, " MiB free");
  return absl::ResourceExhaustedError(
      absl::StrCat(free_mib, " MiB free, and several ranks need ", needed_mib,
                   "; give the container --shm-size=1g, or mount an in-memory volume there"));
}

// Checks CUDA, NCCL and each GPU's kernels, and returns the number of GPUs. Finding none is a
// failure only if `required` is set.
int CheckGpus(bool required, absl::Duration nccl_timeout, Report& report) {
  absl::StatusOr<GpuSurvey> survey = SurveyGpus();
  if (survey.ok() && survey->gpus.empty()) {
    survey = absl::NotFoundError("no GPU is visible; see nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (absl::IsNotFound(survey.status()) && !required) {
    report.Add("cuda", absl::StrCat("not used: ", survey.status().message()));
    return 0;
  }
  if (!survey.ok()) {
    report.Add("cuda", survey.status());
    return 0;
  }
  const auto gpus = static_cast<int>(survey->gpus.size());
  report.Add("cuda", survey->libraries);
  report.Add("features", GpuFeatures::All().ToString());
  // This comes before this process opens the GPUs, which may allow only one process each.
  report.Add("nccl", CheckNccl(gpus, nccl_timeout));
  for (int i = 0; i < gpus; ++i) {
    report.Add(absl::StrCat("gpu ", i), survey->gpus[i]);
    report.Add("  kernels", CheckKernels(absl::StrCat("cuda:", i)));
  }
  return gpus;
}

absl::Status RunChecks(const std::string& device, absl::Duration nccl_timeout) {
  if (device != "auto" && device != "cpu" && device != "cuda") {
    return Invalid("--device ", device, " is unknown; use auto, cpu or cuda");
  }
  Report report;
  report.Add("cpu",
             absl::StrCat(UsableCores(), " usable cores, ", UsableMemoryBytes() >> 20, " MiB"));
  report.Add("  kernels", CheckKernels("cpu-fast"));
  const int gpus = device == "cpu" ? 0 : CheckGpus(device == "cuda", nccl_timeout, report);
  report.Add("/dev/shm", CheckSharedMemory(gpus > 1));
  return report.Verdict();
}

absl::Status PrintLimits(int threads) {
  ASSIGN_OR_RETURN(const std::string limits, DescribeCpuLimits(threads));
  absl::PrintF("%s\n", limits);
  return absl::OkStatus();
}

std::function<absl::Status()> Define(Flags& flags) {
  struct Options {
    std::string device = "auto";
    bool limits = false;
    int threads = UsableCores();
    absl::Duration nccl_timeout = absl::Minutes(1);
    NcclRankOptions nccl_rank;
  };
  const auto options = std::make_shared<Options>();
  flags.Add("--device", &options->device, "auto, cpu to skip the GPUs, or cuda to require one");
  flags.Add("--limits", &options->limits,
            "Only measure the CPU's memory bandwidth and arithmetic peaks, and print them as JSON");
  flags.Add("--threads", &options->threads, 1, 1024, "The threads that --limits measures with");
  flags.AddTimeout("--nccl-timeout", &options->nccl_timeout, absl::Seconds(1),
                   "How long the NCCL test may take");
  AddNcclRankFlags(flags, options->nccl_rank);
  return [options] {
    if (options->nccl_rank.size > 0) {
      RunAsNcclRank(options->nccl_rank, options->nccl_timeout);
      return absl::OkStatus();
    }
    return options->limits ? PrintLimits(options->threads)
                           : RunChecks(options->device, options->nccl_timeout);
  };
}

}  // namespace

const Command kDoctor{"doctor", "Check this host, its GPUs, NCCL and the kernels",
                      "shardwell doctor --device cuda", Define};

}  // namespace shardwell
