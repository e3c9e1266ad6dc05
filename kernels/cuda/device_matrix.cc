#include "kernels/cuda/device_matrix.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "kernels/cuda/queue.h"

namespace shardwell::cuda {
namespace {

constexpr size_t kLaneBytes = size_t{2} << 20;
constexpr int kMaxLanes = 16;

absl::Status CopyAndWait(Stream& stream, const Rectangle& rectangle) {
  RETURN_IF_ERROR(stream.Copy(rectangle));
  return AwaitTransfers(stream);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixLoader>> MatrixLoader::Create(Device& device, int threads) {
  std::unique_ptr<MatrixLoader> loader(new MatrixLoader(device));
  loader->lanes_.resize(std::clamp(threads, 1, kMaxLanes));
  for (Lane& lane : loader->lanes_) {
    ASSIGN_OR_RETURN(lane.pinned, device.AllocatePinned(kLaneBytes));
    ASSIGN_OR_RETURN(lane.stream, device.CreateStream(/*urgent=*/false));
  }
  return loader;
}

absl::StatusOr<std::unique_ptr<DeviceMatrix>> MatrixLoader::Load(
    std::span<const MatrixSource> sources) {
  const MatrixSource& source = sources[0];
  const size_t element = SizeOf(source.dtype);
  const size_t row_bytes = source.inputs * element;
  if (row_bytes > kLaneBytes) {
    return Invalid("a matrix has ", source.inputs, " inputs; CUDA takes at most ",
                   kLaneBytes / element, " on a rank");
  }
  auto matrix = std::make_unique<DeviceMatrix>();
  matrix->outputs = RoundUp(source.outputs, kRowAlignment);
  matrix->inputs = RoundUp(source.inputs, kRowAlignment);
  const size_t pitch = matrix->inputs * element;
  ASSIGN_OR_RETURN(matrix->weights, device_.Allocate(sources.size() * matrix->outputs * pitch));
  if (!source.bias.empty()) {
    std::vector<std::byte> bias(matrix->outputs * element);
    Convert(source.bias.data(), DType::kF32, bias.data(), source.dtype, source.bias.size());
    ASSIGN_OR_RETURN(matrix->bias, device_.Allocate(bias.size()));
    RETURN_IF_ERROR(CopyAndWait(*lanes_[0].stream, {matrix->bias.get(), bias.size(), bias.data(),
                                                    bias.size(), bias.size()}));
  }

  const auto step = static_cast<int>(kLaneBytes / row_bytes);
  const size_t pieces = CeilDiv(source.outputs, step);
  std::atomic<size_t> next = 0;
  const auto load_rows = [&](Lane& lane) {
    for (size_t piece = 0; (piece = next++) < sources.size() * pieces;) {
      const int first = static_cast<int>(piece % pieces) * step;
      const Range rows{first, std::min(first + step, source.outputs)};
      RETURN_IF_ERROR(sources[piece / pieces].read(rows, lane.pinned.get()));
      std::byte* to = static_cast<std::byte*>(matrix->weights.get()) +
                      (piece / pieces * matrix->outputs + first) * pitch;
      RETURN_IF_ERROR(CopyAndWait(*lane.stream, {to, pitch, lane.pinned.get(), row_bytes, row_bytes,
                                                 static_cast<size_t>(rows.size())}));
    }
    return absl::OkStatus();
  };
  std::vector<absl::Status> statuses(std::min(lanes_.size(), sources.size() * pieces));
  std::vector<std::jthread> threads(statuses.size());
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] { statuses[i] = load_rows(lanes_[i]); });
  }
  threads.clear();
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return matrix;
}

}  // namespace shardwell::cuda
