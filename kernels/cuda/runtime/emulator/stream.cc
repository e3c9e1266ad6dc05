#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <set>
#include <span>
#include <utility>

#include "base/mix.h"
#include "base/status.h"
#include "base/types.h"
#include "kernels/cuda/runtime/emulator/defect.h"
#include "kernels/cuda/runtime/emulator/emulator.h"
#include "kernels/cuda/runtime/emulator/simt.h"
#include "kernels/cuda/runtime/kernel_table.h"

namespace shardwell::cuda::emulator {
namespace {

struct EmulatedRecording final : Recording {
  std::vector<Work> work;
  std::vector<std::shared_ptr<void>> tokens;
};

// A test gives a process's GPU a fault by making $SHARDWELL_EMULATOR_FAULTS/KIND-PID.
bool HasFault(std::string_view kind) {
  const char* folder = std::getenv("SHARDWELL_EMULATOR_FAULTS");
  return folder != nullptr &&
         access(absl::StrCat(folder, "/", kind, "-", getpid()).c_str(), F_OK) == 0;
}

// Without its variant.
std::string_view NameOf(const KernelInfo& kernel) {
  static const auto* const kKernels = new KernelTable(AllKernels());
  const std::string_view name = std::ranges::find_if(*kKernels, [&](const auto& entry) {
                                  return entry.second.function == kernel.function;
                                })->first;
  return name.substr(0, name.find('/'));
}

class EmulatedStream;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): without memory, a test may just end.
auto& streams = *new std::set<EmulatedStream*>();
thread_local bool captures = false;

class EmulatedStream final : public Stream {
 public:
  explicit EmulatedStream(bool urgent) : urgent_(urgent) {
    const absl::MutexLock lock(Lock());
    streams.insert(this);
  }

  ~EmulatedStream() override {
    const absl::MutexLock lock(Lock());
    Run();
    streams.erase(this);
  }

  void Enqueue(Work work, std::shared_ptr<void> token = nullptr) {
    if (recording_ != nullptr) {
      recording_->work.push_back(std::move(work));
      recording_->tokens.push_back(std::move(token));
    } else {
      const absl::MutexLock lock(Lock());
      queued_.push_back(std::move(work));
    }
  }

  void Run() ABSL_EXCLUSIVE_LOCKS_REQUIRED(Lock()) {
    if (queued_.empty() || !fault_.ok() || (urgent_ && HasFault("hold-pages"))) return;
    SetDeviceMemoryReadable(true);
    while (!queued_.empty()) {
      const absl::StatusOr<bool> done = queued_.front()();
      fault_ = done.status();
      if (!done.value_or(false)) break;
      queued_.pop_front();
    }
    SetDeviceMemoryReadable(false);
  }

  absl::Status Copy(const Rectangle& r) override {
    Enqueue([r] {
      for (size_t row = 0; row < r.rows; ++row) {
        std::memcpy(static_cast<std::byte*>(r.to) + row * r.to_pitch,
                    static_cast<const std::byte*>(r.from) + row * r.from_pitch, r.bytes);
      }
      return true;
    });
    return absl::OkStatus();
  }

  absl::Status Launch(const KernelInfo& kernel, int blocks, const void* params,
                      bool early) override {
    ASSIGN_OR_RETURN(const bool skips_block, MeetDefect(NameOf(kernel)));
    ASSIGN_OR_RETURN(const bool overtakes, early ? MeetDefect("early") : false);
    const int skipped_block = skips_block ? std::min(1, blocks - 1) : -1;
    const auto* program = static_cast<const simt::Program*>(kernel.function);
    std::vector<const void*> words(CeilDiv(kernel.params_bytes, sizeof(void*)));
    std::memcpy(static_cast<void*>(words.data()), params, kernel.params_bytes);
    program->clear_padding(static_cast<void*>(words.data()));
    Enqueue([this, program, kernel, blocks, skipped_block, words]() -> absl::StatusOr<bool> {
      Lock().AssertHeld();
      for (const void* word : words) {
        if (IsPageableHostMemory(word))
          return absl::InternalError("a kernel was given host memory");
      }
      RETURN_IF_ERROR(simt::Run({program, static_cast<const void*>(words.data()), blocks,
                                 kernel.threads, kernel.shared_bytes, skipped_block},
                                Mix(seed_, launches_++)));
      return true;
    });
    if (overtakes) SwapLastTwo();
    return absl::OkStatus();
  }

  absl::Status Gemm(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                    const GemmOperands& operands) override {
    if (!Supports(problem, algorithm)) return absl::InternalError("the algorithm does not fit");
    ASSIGN_OR_RETURN(const bool skips_row, MeetDefect("gemm"));
    Enqueue([=]() -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(
          RunGemm(problem.WithRows(problem.rows - (skips_row ? 1 : 0)), algorithm, operands));
      return true;
    });
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Idle() override {
    if (recording_ != nullptr) return absl::InternalError("a stream was awaited during a capture");
    const absl::MutexLock lock(Lock());
    if (HasFault("hang") || DefectHasHungGpu()) return false;
    if (HasFault("fail")) fault_.Update(absl::InternalError("an illegal memory access"));
    Run();
    RETURN_IF_ERROR(fault_);
    return queued_.empty();
  }

  absl::Status BeginCapture() override {
    recording_ = std::make_unique<EmulatedRecording>();
    captures = true;
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Recording>> EndCapture() override {
    captures = false;
    std::unique_ptr<EmulatedRecording> recording = std::move(recording_);
    ASSIGN_OR_RETURN(const bool loses_work, MeetDefect("capture"));
    if (loses_work) recording->work.pop_back();
    return recording;
  }

  absl::Status Replay(const Recording& recording) override {
    const std::span<const Work> all = static_cast<const EmulatedRecording&>(recording).work;
    ASSIGN_OR_RETURN(const bool skips_last, MeetDefect("replay"));
    for (const Work& work : all.first(all.size() - (skips_last ? 1 : 0))) Enqueue(work);
    return absl::OkStatus();
  }

 private:
  // As if the last kernel did not wait for the one before it.
  void SwapLastTwo() {
    const absl::MutexLock lock(Lock());
    if (queued_.size() >= 2) std::swap(queued_.back(), queued_[queued_.size() - 2]);
  }

  const bool urgent_;
  const uint64_t seed_ = Setting("SHARDWELL_EMULATOR_SEED", 0);
  uint64_t launches_ = 0;
  std::deque<Work> queued_;
  std::unique_ptr<EmulatedRecording> recording_;
  absl::Status fault_;
};

}  // namespace

std::unique_ptr<Stream> CreateStream(bool urgent) {
  return std::make_unique<EmulatedStream>(urgent);
}

void Enqueue(Stream& stream, Work work, std::shared_ptr<void> token) {
  static_cast<EmulatedStream&>(stream).Enqueue(std::move(work), std::move(token));
}

void RunAllStreams() {
  for (EmulatedStream* stream : streams) stream->Run();
}

bool ThisThreadCaptures() { return captures; }

}  // namespace shardwell::cuda::emulator
