// Emulated streams and graphs. Both are lists of Work, which runs on the thread that polls a
// stream.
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
#include "kernels/cuda/attention/attention_params.h"
#include "kernels/cuda/gemm/quantized_params.h"
#include "kernels/cuda/runtime/emulator/defect.h"
#include "kernels/cuda/runtime/emulator/emulator.h"
#include "kernels/cuda/runtime/emulator/simt.h"
#include "kernels/cuda/runtime/kernel_table.h"

namespace shardwell::cuda::emulator {
namespace {

struct EmulatedGraph final : CapturedGraph {
  std::vector<Work> work;
  std::vector<std::shared_ptr<void>> kept_alive;
};

// Returns whether a test has given this process's GPU a fault of this `kind`, by creating the file
// $SHARDWELL_EMULATOR_FAULTS/KIND-PID. The kinds are `hang`, `fail`, and `hold-pages`, which stalls
// the streams that move KV pages.
bool HasFault(std::string_view kind) {
  const char* folder = std::getenv("SHARDWELL_EMULATOR_FAULTS");
  return folder != nullptr &&
         access(absl::StrCat(folder, "/", kind, "-", getpid()).c_str(), F_OK) == 0;
}

// Returns the kernel's name, with its variant.
std::string_view KernelNameOf(const KernelInfo& kernel) {
  static const auto* const kKernels = new KernelTable(AllKernels());
  return std::ranges::find_if(
             *kKernels, [&](const auto& entry) { return entry.second.function == kernel.function; })
      ->first;
}

// Applies the defects that only the fused forms of our kernels have, by changing a launch's
// arguments or by returning true, which skips a thread block.
absl::StatusOr<bool> ApplyFusedDefects(std::string_view kernel, void* params) {
  if (kernel.starts_with(AttentionParams::kName)) {
    ASSIGN_OR_RETURN(const bool misses_row, ApplyDefect("fused-merge"));
    if (misses_row) ++static_cast<AttentionParams*>(params)->merges;
    return false;
  }
  bool gates = false;
  bool gathers = false;
  if (kernel.starts_with(SmallGemmParams::kName)) {
    gates = static_cast<SmallGemmParams*>(params)->gates;
  } else if (kernel.starts_with(TiledGemmParams::kName)) {
    gates = static_cast<TiledGemmParams*>(params)->gates;
    gathers = static_cast<TiledGemmParams*>(params)->grid.row_tokens != nullptr;
  } else if (kernel.starts_with(TiledQuantizedGemmParams::kName)) {
    gathers = static_cast<TiledQuantizedGemmParams*>(params)->grid.row_tokens != nullptr;
  }
  ASSIGN_OR_RETURN(const bool gates_wrongly, gates ? ApplyDefect("fused-gate") : false);
  ASSIGN_OR_RETURN(const bool gathers_wrongly, gathers ? ApplyDefect("fused-gather") : false);
  return gates_wrongly || gathers_wrongly;
}

class EmulatedStream;
// All live streams. GlobalMutex guards the set.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): without memory, a test may just end.
auto& streams = *new std::set<EmulatedStream*>();
thread_local bool is_capturing = false;

class EmulatedStream final : public Stream {
 public:
  explicit EmulatedStream(bool urgent) : urgent_(urgent) {
    const absl::MutexLock lock(GlobalMutex());
    streams.insert(this);
  }

  ~EmulatedStream() override {
    const absl::MutexLock lock(GlobalMutex());
    Run();
    streams.erase(this);
  }

  void Enqueue(Work work, std::shared_ptr<void> keep_alive = nullptr) {
    if (recording_ != nullptr) {
      recording_->work.push_back(std::move(work));
      recording_->kept_alive.push_back(std::move(keep_alive));
    } else {
      const absl::MutexLock lock(GlobalMutex());
      queued_.push_back(std::move(work));
    }
  }

  // Runs queued work in order, until some has to wait for other ranks or fails.
  void Run() ABSL_EXCLUSIVE_LOCKS_REQUIRED(GlobalMutex()) {
    if (queued_.empty() || !fault_.ok() || (urgent_ && HasFault("hold-pages"))) return;
    SetDeviceMemoryReadable(true);
    while (!queued_.empty()) {
      const absl::StatusOr<bool> done = queued_.front()();
      fault_ = done.status();
      if (!done.value_or(false)) break;
      queued_.pop_front();
    }
    // Work that waits for other ranks is polled often, and protecting the memory is slow.
    if (queued_.empty() || !fault_.ok()) SetDeviceMemoryReadable(false);
  }

  absl::Status Copy(const StridedCopy& rectangle) override {
    Enqueue([rectangle] {
      for (size_t row = 0; row < rectangle.rows; ++row) {
        std::memcpy(static_cast<std::byte*>(rectangle.to) + row * rectangle.to_pitch,
                    static_cast<const std::byte*>(rectangle.from) + row * rectangle.from_pitch,
                    rectangle.bytes);
      }
      return true;
    });
    return absl::OkStatus();
  }

  absl::Status Launch(const KernelInfo& kernel, int blocks, const void* params,
                      bool early) override {
    const std::string_view name = KernelNameOf(kernel);
    ASSIGN_OR_RETURN(const bool skips_block, ApplyDefect(name));
    ASSIGN_OR_RETURN(const bool overtakes, early ? ApplyDefect("early") : false);
    const auto* program = static_cast<const simt::Program*>(kernel.function);
    // The arguments are copied as pointer-sized words, so that each word can be checked for being
    // an address in pageable host memory.
    std::vector<const void*> words(CeilDiv(kernel.params_bytes, sizeof(void*)));
    std::memcpy(static_cast<void*>(words.data()), params, kernel.params_bytes);
    ASSIGN_OR_RETURN(const bool skips_fused,
                     ApplyFusedDefects(name, static_cast<void*>(words.data())));
    const int skipped_block = skips_block || skips_fused ? std::min(1, blocks - 1) : -1;
    program->clear_padding(static_cast<void*>(words.data()));
    Enqueue([this, program, kernel, blocks, skipped_block, words]() -> absl::StatusOr<bool> {
      GlobalMutex().AssertHeld();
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
    ASSIGN_OR_RETURN(const bool skips_row,
                     ApplyDefect(problem.dtype == DType::kFp8 ? "fp8-gemm" : "gemm"));
    Enqueue([=]() -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(
          RunGemm(problem.WithRows(problem.rows - (skips_row ? 1 : 0)), algorithm, operands));
      return true;
    });
    return absl::OkStatus();
  }

  absl::Status CallLibrary(const LibraryCall& call) override {
    if (!PosesAsHopper()) return absl::InternalError("no kernel image is available for the device");
    Enqueue([call]() -> absl::StatusOr<bool> {
      RETURN_IF_ERROR(std::visit([](const auto& one) { return RunLibraryKernel(one); }, call));
      return true;
    });
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Idle() override {
    if (recording_ != nullptr) return absl::InternalError("a stream was awaited during a capture");
    const absl::MutexLock lock(GlobalMutex());
    if (HasFault("hang") || DefectHasHungGpu()) return false;
    if (HasFault("fail")) fault_.Update(absl::InternalError("an illegal memory access"));
    Run();
    RETURN_IF_ERROR(fault_);
    return queued_.empty();
  }

  absl::Status BeginCapture() override {
    recording_ = std::make_unique<EmulatedGraph>();
    is_capturing = true;
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<CapturedGraph>> EndCapture() override {
    is_capturing = false;
    std::unique_ptr<EmulatedGraph> recording = std::move(recording_);
    ASSIGN_OR_RETURN(const bool loses_work, ApplyDefect("capture"));
    if (loses_work) recording->work.pop_back();
    return recording;
  }

  absl::Status Replay(const CapturedGraph& recording) override {
    const std::span<const Work> all = static_cast<const EmulatedGraph&>(recording).work;
    ASSIGN_OR_RETURN(const bool skips_last, ApplyDefect("replay"));
    for (const Work& work : all.first(all.size() - (skips_last ? 1 : 0))) Enqueue(work);
    return absl::OkStatus();
  }

 private:
  // Swaps the last two queued operations, as if the last kernel did not wait for the one before it.
  void SwapLastTwo() {
    const absl::MutexLock lock(GlobalMutex());
    if (queued_.size() >= 2) std::swap(queued_.back(), queued_[queued_.size() - 2]);
  }

  const bool urgent_;
  // Each GPU has an order of its own, which shows code that needs ranks to run their threads alike.
  const uint64_t seed_ = Mix(IntFromEnvironment("SHARDWELL_EMULATOR_SEED", 0), OpenedGpu());
  uint64_t launches_ = 0;
  std::deque<Work> queued_;
  std::unique_ptr<EmulatedGraph> recording_;
  absl::Status fault_;
};

}  // namespace

std::unique_ptr<Stream> CreateStream(bool urgent) {
  return std::make_unique<EmulatedStream>(urgent);
}

void Enqueue(Stream& stream, Work work, std::shared_ptr<void> keep_alive) {
  static_cast<EmulatedStream&>(stream).Enqueue(std::move(work), std::move(keep_alive));
}

void RunAllStreams() {
  for (EmulatedStream* stream : streams) stream->Run();
}

bool IsThisThreadCapturing() { return is_capturing; }

}  // namespace shardwell::cuda::emulator
