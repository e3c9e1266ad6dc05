#include "worker/model/adapter_slots.h"

#include <utility>

#include "base/json.h"
#include "base/status.h"
#include "checkpoint/adapter_format.h"

namespace shardwell {
namespace {

// Returns the columns `wanted` of each row of one of a module's two matrices, side by side.
std::vector<std::byte> TakeColumns(const AdapterModule& module, std::string_view matrix,
                                   std::span<const Range> wanted) {
  const size_t size = SizeOf(module.dtype);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(matrix));
  std::vector<std::byte> taken;
  for (size_t row = 0; row < bytes.size(); row += bytes.size() / module.rank) {
    for (const Range columns : wanted) {
      const auto run = bytes.subspan(row + columns.begin * size, columns.size() * size);
      taken.insert(taken.end(), run.begin(), run.end());
    }
  }
  return taken;
}

// The transpose of B * A is transpose(A) * transpose(B), so a transposed slice swaps the two.
LoraWeights CutModule(const AdapterModule& module, std::span<const Slice> slices) {
  const bool transposed = slices[0].transposed;
  std::vector<Range> rows;
  for (const Slice& slice : slices) rows.push_back(slice.rows);
  return {.rank = module.rank,
          .scale = module.scale,
          .dtype = module.dtype,
          .a = TakeColumns(module, transposed ? module.b : module.a, {&slices[0].cols, 1}),
          .b = TakeColumns(module, transposed ? module.a : module.b, rows)};
}

}  // namespace

AdapterSlots::AdapterSlots(int slots, int max_rank, std::string root_prefix)
    : root_prefix_(std::move(root_prefix)),
      layout_{.slots = slots, .max_rank = max_rank},
      is_full_(slots) {}

void AdapterSlots::AddPart(Slice slice, const LoraPart& part) {
  slice.module.erase(0, root_prefix_.size());
  targets_[slice.module] = slice.transposed ? ModuleShape{slice.inputs, slice.outputs}
                                            : ModuleShape{slice.outputs, slice.inputs};
  layout_.parts.push_back(part);
  part_slices_.push_back({std::move(slice)});
}

int AdapterSlots::EndMatrix() {
  const int first_part = layout_.matrices.empty() ? 0 : layout_.matrices.back().end;
  layout_.matrices.push_back({first_part, static_cast<int>(layout_.parts.size())});
  return static_cast<int>(layout_.matrices.size()) - 1;
}

int AdapterSlots::AddMatrix(std::span<const Slice> slices) {
  Range outputs;
  for (size_t i = 0; i < slices.size(); ++i) {
    outputs = {outputs.end, outputs.end + slices[i].rows.size()};
    if (i > 0 && slices[i].module == slices[i - 1].module) {
      layout_.parts.back().outputs.end = outputs.end;
      part_slices_.back().push_back(part_slices_.back().back());
      part_slices_.back().back().rows = slices[i].rows;
    } else {
      AddPart(slices[i], {.inputs = {0, slices[i].cols.size()}, .outputs = outputs});
    }
  }
  return EndMatrix();
}

int AdapterSlots::AddHeads(std::span<const Slice> heads) {
  LoraPart part;
  for (const Slice& head : heads) {
    part = {.inputs = {part.inputs.end, part.inputs.end + head.cols.size()},
            .outputs = {part.outputs.end, part.outputs.end + head.rows.size()}};
    AddPart(head, part);
  }
  return EndMatrix();
}

int64_t AdapterSlots::capacity() const {
  int64_t columns = 0;
  for (const LoraPart& part : layout_.parts) columns += part.inputs.size() + part.outputs.size();
  return columns * layout_.max_rank * layout_.slots;
}

absl::Status AdapterSlots::Allocate(Backend& backend, int max_tokens) {
  ASSIGN_OR_RETURN(kernels_, backend.CreateLora(layout_, max_tokens));
  return absl::OkStatus();
}

absl::Status AdapterSlots::Load(int slot, std::string_view packed) {
  if (slot < 0 || slot >= layout_.slots) return Invalid("there is no adapter slot ", slot);
  is_full_[slot] = false;
  ASSIGN_OR_RETURN(const AdapterModules modules, UnpackAdapter(packed));
  for (const auto& [name, module] : modules) {
    if (const auto it = targets_.find(name); it == targets_.end() || it->second != module.shape) {
      return Invalid("the adapter's module ", QuoteJson(name), " does not fit the model");
    }
    if (module.rank > layout_.max_rank) {
      return Invalid("the adapter has rank ", module.rank, ", and --max-lora-rank is ",
                     layout_.max_rank);
    }
  }
  std::vector<LoraWeights> weights;
  for (const std::vector<Slice>& slices : part_slices_) {
    const auto it = modules.find(slices[0].module);
    weights.push_back(it != modules.end() ? CutModule(it->second, slices) : LoraWeights());
  }
  RETURN_IF_ERROR(kernels_->Load(slot, weights));
  is_full_[slot] = true;
  return absl::OkStatus();
}

}  // namespace shardwell
