#include "kernels/cuda/gemm/device_matrix.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "absl/log/check.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {
namespace {

constexpr size_t kLaneBytes = size_t{2} << 20;
constexpr int kMaxLanes = 16;

absl::Status CopyAndWait(Stream& stream, const Rectangle& rectangle) {
  RETURN_IF_ERROR(stream.Copy(rectangle));
  return AwaitTransfers(stream);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixLoader>> MatrixLoader::Create(Device& device, DType dtype,
                                                                   int threads) {
  std::unique_ptr<MatrixLoader> loader(new MatrixLoader(device, dtype));
  loader->lanes_.resize(std::clamp(threads, 1, kMaxLanes));
  for (Lane& lane : loader->lanes_) {
    ASSIGN_OR_RETURN(lane.pinned, device.AllocatePinned(kLaneBytes));
    ASSIGN_OR_RETURN(lane.stream, device.CreateStream(/*urgent=*/false));
  }
  return loader;
}

absl::Status MatrixLoader::LoadRows(const MatrixSource& source, Range rows, Lane& lane,
                                    DeviceMatrix& matrix, size_t to) {
  const size_t count = rows.size();
  const size_t scale_bytes = count * source.encoding.scales_per_row() * sizeof(float);
  auto* scales = static_cast<float*>(lane.pinned.get());
  int8_t* values = static_cast<int8_t*>(lane.pinned.get()) + scale_bytes;
  RETURN_IF_ERROR(source.read(rows, {values, scales}));
  if (scale_bytes > 0) {
    RETURN_IF_ERROR(lane.stream->Copy(
        {matrix.row_scales() + to, scale_bytes, scales, scale_bytes, scale_bytes}));
  }
  const size_t row_bytes = source.inputs * source.encoding.value_bytes();
  const size_t pitch = matrix.inputs * source.encoding.value_bytes();
  return CopyAndWait(*lane.stream, {static_cast<std::byte*>(matrix.weights.get()) + to * pitch,
                                    pitch, values, row_bytes, row_bytes, count});
}

absl::StatusOr<std::unique_ptr<DeviceMatrix>> MatrixLoader::Load(
    std::span<const MatrixSource> sources) {
  const MatrixSource& source = sources[0];
  const Encoding& encoding = source.encoding;
  CHECK(encoding == Encoding::Float(dtype_) || encoding == Encoding::Int8());
  const size_t element = encoding.value_bytes();
  const size_t row_bytes = encoding.RowBytes(source.inputs);
  if (row_bytes > kLaneBytes) {
    return Invalid("a matrix has ", source.inputs, " inputs; CUDA takes at most ",
                   (kLaneBytes - encoding.RowBytes(0)) / element, " on a rank");
  }
  auto matrix = std::make_unique<DeviceMatrix>();
  matrix->encoding = encoding;
  matrix->outputs = RoundUp(source.outputs, kRowAlignment);
  matrix->inputs = RoundUp(source.inputs, kRowAlignment);
  const size_t all_rows = sources.size() * matrix->outputs;
  ASSIGN_OR_RETURN(matrix->weights, device_.Allocate(all_rows * matrix->inputs * element));
  if (encoding.scales_per_row() > 0) {
    ASSIGN_OR_RETURN(matrix->scales, device_.Allocate(all_rows * sizeof(float)));
  }
  if (!source.bias.empty()) {
    std::vector<std::byte> bias(matrix->outputs * SizeOf(dtype_));
    Convert(source.bias.data(), DType::kF32, bias.data(), dtype_, source.bias.size());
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
      const size_t index = piece / pieces;
      RETURN_IF_ERROR(
          LoadRows(sources[index], rows, lane, *matrix, index * matrix->outputs + first));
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
