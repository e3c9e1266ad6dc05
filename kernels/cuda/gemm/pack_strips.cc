// Packs strips on the host, a quad of two rows at a time. Hosts and GPUs are little-endian.
#include "kernels/cuda/gemm/pack_strips.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/cuda/runtime/elements.h"

namespace shardwell::cuda {
namespace {

// These two make a lane's values for one step, from its quad of output g and that of output g + 8.
// Mma's left operand is four pairs: inputs 0 and 1 of each output, and then inputs 2 and 3 of each.
// The pairs fill a word from its low bits, and the two values of a pair lie 16 bits apart.
uint64_t InterleaveQuads(uint32_t first, uint32_t second) {
  const auto spread = [](uint64_t bytes) {
    bytes = (bytes | bytes << 16) & 0x0000FFFF0000FFFF;
    return (bytes | bytes << 8) & 0x00FF00FF00FF00FF;
  };
  return spread(first) | spread(second) << 8;
}

uint32_t InterleaveQuads(uint16_t first, uint16_t second) {
  const auto spread = [](uint32_t nibbles) {
    return (nibbles & 0x0F0F) | (nibbles & 0xF0F0) << 12;
  };
  return spread(first) | spread(second) << 4;
}

// Writes a strip's values from `padded`, which has kStripOutputs rows of whole runs. Quad is the
// integer type that holds four values.
template <typename Quad>
void PackValues(const StripLayout& layout, const uint8_t* padded, std::byte* to) {
  constexpr size_t kRunBytes = kRunInputs / kQuadInputs * sizeof(Quad);
  const size_t row_bytes = layout.runs * kRunBytes;
  // For each of a run's packed steps, this has the offset of its quad of output g.
  size_t offsets[kRunSteps * kLanes];
  const int part_steps = PartSteps(layout.span);
  for (int i = 0; i < kRunSteps * kLanes; ++i) {
    const int lane = i / part_steps % kLanes;
    const int step = i / part_steps / kLanes * part_steps + i % part_steps;
    offsets[i] = lane / 4 * row_bytes + QuadOf(layout.span, step, lane % 4) * sizeof(Quad);
  }
  for (int run = 0; run < layout.runs; ++run, padded += kRunBytes) {
    for (const size_t offset : offsets) {
      Quad first;
      Quad second;
      std::memcpy(&first, padded + offset, sizeof(Quad));
      std::memcpy(&second, padded + offset + 8 * row_bytes, sizeof(Quad));
      const auto step = InterleaveQuads(first, second);
      std::memcpy(to, &step, sizeof(step));
      to += sizeof(step);
    }
  }
}

// Works like PackValues for FP8, whose rows stay whole.
void PackRows(const StripLayout& layout, const uint8_t* padded, std::byte* to) {
  for (int at = 0; at < kStripOutputs * layout.runs * kRunInputs; at += kQuadInputs) {
    for (int i = 0; i < kQuadInputs; ++i) to[at + PlaceInQuad(i)] = std::byte{padded[at + i]};
  }
}

// Copies the values of the first row of `row` to `to`, and adds zeros up to `padded_bytes`.
void PadValues(const Encoding& encoding, WeightPlanes row, int inputs, size_t padded_bytes,
               uint8_t* to) {
  const size_t bytes = encoding.ValueBytes(inputs);
  int zero = encoding.values == Encoding::Values::kInt4 ? kInt4Middle : 0;
  if (encoding.has_zero_points) zero = row.zero_points[encoding.Groups(inputs) - 1];
  std::memcpy(to, row.values, bytes);
  std::memset(to + bytes, zero << 4 | zero, padded_bytes - bytes);
  if (encoding.value_bits() == 4 && inputs % 2 == 1)
    to[bytes - 1] = zero << 4 | (to[bytes - 1] & 15);
}

// Writes the scales and zero points of the first row of `row` to `records`, as output `output`'s.
template <typename Scale>
void PackGroups(const StripLayout& layout, WeightPlanes row, int groups, int output,
                std::byte* records) {
  const size_t paired = output % 8 * 2 + output / 8;
  const size_t place = layout.scale_dtype == DType::kF32 ? output : paired;
  const auto* scales = static_cast<const std::byte*>(row.group_scales);
  for (int group = 0; group < groups; ++group) {
    std::memcpy(records + place * sizeof(Scale), scales + group * sizeof(Scale), sizeof(Scale));
    if (layout.has_zero_points) {
      records[kStripOutputs * sizeof(Scale) + paired] = std::byte{row.zero_points[group]};
    }
    records += layout.record_chunks * StripLayout::kChunkBytes;
  }
}

}  // namespace

// Groups and rows that lie wholly in the padding get a scale of zero.
void PackStrips(const Encoding& encoding, WeightPlanes planes, int rows, int inputs,
                std::byte* values, std::byte* records) {
  if (inputs == 0) return;
  const int padded_inputs = RoundUp(inputs, kRunInputs);
  const StripLayout layout = StripLayout::Of(encoding, padded_inputs);
  const size_t row_bytes = encoding.ValueBytes(padded_inputs);
  auto* pack_values = encoding.value_bits() == 4 ? PackValues<uint16_t> : PackValues<uint32_t>;
  if (encoding.values == Encoding::Values::kFp8) pack_values = PackRows;
  const auto pack_groups =
      encoding.scale_dtype == DType::kF32 ? PackGroups<uint32_t> : PackGroups<uint16_t>;
  std::vector<uint8_t> padded(kStripOutputs * row_bytes);
  for (int first = 0; first < rows; first += kStripOutputs) {
    const int outputs = std::min(kStripOutputs, rows - first);
    const int record_bytes = layout.all_record_chunks * StripLayout::kChunkBytes;
    std::fill_n(records, record_bytes, std::byte{0});
    for (int output = 0; output < outputs; ++output) {
      const WeightPlanes row = planes.Skip(first + output, inputs, encoding);
      PadValues(encoding, row, inputs, row_bytes, &padded[output * row_bytes]);
      pack_groups(layout, row, encoding.Groups(inputs), output, records);
    }
    std::fill(padded.begin() + outputs * row_bytes, padded.end(), 0);
    pack_values(layout, padded.data(), values);
    values += layout.value_chunks * StripLayout::kChunkBytes;
    records += record_bytes;
  }
}

}  // namespace shardwell::cuda
