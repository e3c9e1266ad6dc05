// Loads a matrix in pieces of whole rows, which the loading threads claim from a shared counter.
#include "kernels/cuda/gemm/device_matrix.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <optional>
#include <thread>

#include "absl/log/check.h"
#include "kernels/cuda/gemm/pack_strips.h"
#include "kernels/cuda/gemm/quantized_params.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {
namespace {

// The size of each thread's pinned buffer, and so of the largest piece.
constexpr size_t kStagingBytes = size_t{2} << 20;
constexpr int kMaxThreads = 16;

absl::Status CopyAndWait(Stream& stream, const StridedCopy& rectangle) {
  RETURN_IF_ERROR(stream.Copy(rectangle));
  return AwaitTransfers(stream);
}

// These return the bytes of `rows` rows in DeviceMatrix::weights, and in DeviceMatrix::records.
// Quantised rows must be whole strips.
constexpr size_t WeightBytes(const Encoding& encoding, int padded_inputs, size_t rows) {
  return rows * encoding.ValueBytes(padded_inputs);
}
constexpr size_t RecordBytes(const Encoding& encoding, int padded_inputs, size_t rows) {
  return rows * (encoding.GroupScaleBytes(padded_inputs) + encoding.ZeroPointBytes(padded_inputs));
}

// Returns the number of rows that a staging buffer holds, with their scales.
constexpr int RowsPerPiece(const Encoding& encoding, int padded_inputs) {
  const int unit = encoding.quantized() ? kStripOutputs : 1;
  const size_t bytes = unit * encoding.RowBytes(padded_inputs);
  return static_cast<int>(kStagingBytes / std::max<size_t>(bytes, 1)) * unit;
}

static_assert(RowsPerPiece(Encoding::Grouped(Encoding::Values::kFp8, kMinGroupSize, DType::kF32),
                           kMaxQuantizedInputs) > 0);

// Returns the contents of DeviceMatrix::input_orders.
std::vector<int32_t> PaddedOrders(std::span<const MatrixSource> sources, int padded_inputs) {
  std::vector<int32_t> orders(sources.size() * padded_inputs, kNoInput);
  int32_t* order = orders.data();
  for (const MatrixSource& source : sources) {
    CHECK(source.input_order.empty() || source.input_order.size() == source.inputs);
    std::iota(order, order + source.inputs, 0);
    std::ranges::copy(source.input_order, order);
    order += padded_inputs;
  }
  return orders;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixLoader>> MatrixLoader::Create(Device& device, DType dtype,
                                                                   int threads) {
  std::unique_ptr<MatrixLoader> loader(new MatrixLoader(device, dtype));
  loader->uploaders_.resize(std::clamp(threads, 1, kMaxThreads));
  for (Uploader& uploader : loader->uploaders_) {
    ASSIGN_OR_RETURN(uploader.pinned, device.AllocatePinned(kStagingBytes));
    ASSIGN_OR_RETURN(uploader.stream, device.CreateStream(/*urgent=*/false));
  }
  return loader;
}

absl::Status MatrixLoader::LoadFloats(const MatrixSource& source, Range rows, Uploader& uploader,
                                      DeviceMatrix& matrix, size_t to) {
  RETURN_IF_ERROR(source.read(rows, {.values = uploader.pinned.get()}));
  const size_t row_bytes = source.encoding.ValueBytes(source.inputs);
  const size_t pitch = source.encoding.ValueBytes(matrix.inputs);
  return CopyAndWait(*uploader.stream, {static_cast<std::byte*>(matrix.weights.get()) + to * pitch,
                                        pitch, uploader.pinned.get(), row_bytes, row_bytes,
                                        static_cast<size_t>(rows.size())});
}

absl::Status MatrixLoader::LoadStrips(const MatrixSource& source, Range rows, WeightPlanes planes,
                                      Uploader& uploader, DeviceMatrix& matrix, size_t to) {
  const Encoding& encoding = source.encoding;
  const size_t strip_rows = RoundUp(rows.size(), kStripOutputs);
  auto* values = static_cast<std::byte*>(uploader.pinned.get());
  std::byte* records = values + WeightBytes(encoding, matrix.inputs, strip_rows);
  std::byte* row_scales = records + RecordBytes(encoding, matrix.inputs, strip_rows);
  PackStrips(encoding, planes, rows.size(), source.inputs, values, records);
  const size_t scale_bytes = rows.size() * sizeof(float);
  std::memcpy(row_scales, planes.row_scales, scale_bytes);
  const auto copy = [&](const std::byte* from, size_t bytes, const Buffer& buffer, size_t offset) {
    if (bytes == 0) return absl::OkStatus();
    return uploader.stream->Copy(
        {static_cast<std::byte*>(buffer.get()) + offset, bytes, from, bytes, bytes});
  };
  RETURN_IF_ERROR(
      copy(values, records - values, matrix.weights, WeightBytes(encoding, matrix.inputs, to)));
  RETURN_IF_ERROR(copy(records, row_scales - records, matrix.records,
                       RecordBytes(encoding, matrix.inputs, to)));
  RETURN_IF_ERROR(copy(row_scales, scale_bytes, matrix.row_scales, to * sizeof(float)));
  return AwaitTransfers(*uploader.stream);
}

absl::StatusOr<Buffer> MatrixLoader::Upload(std::span<const std::byte> bytes) {
  ASSIGN_OR_RETURN(Buffer buffer, device_.Allocate(bytes.size()));
  RETURN_IF_ERROR(CopyAndWait(*uploaders_[0].stream, {buffer.get(), bytes.size(), bytes.data(),
                                                      bytes.size(), bytes.size()}));
  return buffer;
}

absl::StatusOr<std::unique_ptr<DeviceMatrix>> MatrixLoader::Allocate(
    std::span<const MatrixSource> sources) {
  const MatrixSource& source = sources[0];
  const Encoding& encoding = source.encoding;
  CHECK(encoding.quantized() || encoding == Encoding::Float(dtype_));
  const size_t max_inputs =
      encoding.quantized() ? kMaxQuantizedInputs : kStagingBytes / SizeOf(dtype_);
  if (source.inputs > max_inputs) {
    return Invalid("a matrix of ", encoding.Describe(), " has ", source.inputs,
                   " inputs; CUDA takes at most ", max_inputs, " on a rank");
  }
  auto matrix = std::make_unique<DeviceMatrix>();
  matrix->encoding = encoding;
  matrix->outputs = RoundUp(source.outputs, kRowAlignment);
  matrix->inputs = RoundUp(source.inputs, kRowAlignment);
  const size_t all_rows = sources.size() * matrix->outputs;
  ASSIGN_OR_RETURN(matrix->weights,
                   device_.Allocate(WeightBytes(encoding, matrix->inputs, all_rows)));
  if (encoding.quantized()) {
    ASSIGN_OR_RETURN(matrix->row_scales, device_.Allocate(all_rows * sizeof(float)));
  }
  if (encoding.group_size > 0) {
    ASSIGN_OR_RETURN(matrix->records,
                     device_.Allocate(RecordBytes(encoding, matrix->inputs, all_rows)));
  }
  if (!source.bias.empty()) {
    std::vector<std::byte> bias(matrix->outputs * SizeOf(dtype_));
    Convert(source.bias.data(), DType::kF32, bias.data(), dtype_, source.bias.size());
    ASSIGN_OR_RETURN(matrix->bias, Upload(bias));
  }
  if (std::ranges::any_of(sources, [](const auto& one) { return !one.input_order.empty(); })) {
    CHECK(encoding.quantized());
    const std::vector<int32_t> orders = PaddedOrders(sources, matrix->inputs);
    ASSIGN_OR_RETURN(matrix->input_orders, Upload(std::as_bytes(std::span(orders))));
  }
  return matrix;
}

absl::StatusOr<std::unique_ptr<DeviceMatrix>> MatrixLoader::Load(
    std::span<const MatrixSource> sources, bool experts) {
  ASSIGN_OR_RETURN(std::unique_ptr<DeviceMatrix> matrix, Allocate(sources));
  std::optional<BlockScales> block_scales;
  if (device_.IsHopper() && BlockScales::MayHave(sources, experts)) {
    block_scales.emplace(sources, experts);
  }
  if (!device_.only_counts()) {
    RETURN_IF_ERROR(LoadWeights(sources, *matrix, block_scales ? &*block_scales : nullptr));
  }
  if (const auto scales = block_scales ? block_scales->Finish() : std::nullopt) {
    ASSIGN_OR_RETURN(matrix->block_scales, Upload(std::as_bytes(std::span(*scales))));
  }
  return matrix;
}

absl::Status MatrixLoader::LoadWeights(std::span<const MatrixSource> sources, DeviceMatrix& matrix,
                                       BlockScales* block_scales) {
  const MatrixSource& source = sources[0];
  const int rows_per_piece = RowsPerPiece(source.encoding, matrix.inputs);
  const size_t pieces = CeilDiv(source.outputs, rows_per_piece);
  std::atomic<size_t> next = 0;
  const auto load_rows = [&](Uploader& uploader) {
    std::vector<std::byte> unpacked;
    for (size_t piece = next++; piece < sources.size() * pieces; piece = next++) {
      const int first = static_cast<int>(piece % pieces) * rows_per_piece;
      const Range rows{first, std::min(first + rows_per_piece, source.outputs)};
      const size_t index = piece / pieces;
      const size_t to = index * matrix.outputs + first;
      if (!source.encoding.quantized()) {
        RETURN_IF_ERROR(LoadFloats(sources[index], rows, uploader, matrix, to));
        continue;
      }
      const WeightPlanes planes = PlanesIn(unpacked, rows.size(), source.inputs, source.encoding);
      RETURN_IF_ERROR(sources[index].read(rows, planes));
      if (block_scales != nullptr) block_scales->Add(index, rows, planes);
      RETURN_IF_ERROR(LoadStrips(sources[index], rows, planes, uploader, matrix, to));
    }
    return absl::OkStatus();
  };
  std::vector<absl::Status> statuses(std::min(uploaders_.size(), sources.size() * pieces));
  std::vector<std::jthread> threads(statuses.size());
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] { statuses[i] = load_rows(uploaders_[i]); });
  }
  threads.clear();  // This joins them.
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

}  // namespace shardwell::cuda
