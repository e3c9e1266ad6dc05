// Packs the rows' sampling options for the kernels, launches them, and unpacks their results.
#include "kernels/cuda/sampling/device_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardwell::cuda {

absl::Status DeviceSampler::Init() {
  RETURN_IF_ERROR(propose_.Find(queue_.device()));
  RETURN_IF_ERROR(decide_.Find(queue_.device()));
  return sample_.Find(queue_.device());
}

void DeviceSampler::AddRow(const SampleRow& row) {
  std::vector<LogitEdit>& edits = edits_.host;
  const auto edit_count = [&] { return static_cast<int>(edits.size()); };
  const int first_edit = edit_count();
  DeviceSampleRow& out = rows_.host.emplace_back(
      DeviceSampleRow{.noise_key = row.noise_key,
                      .vocab = row.vocab,
                      .repetition_penalty = row.repetition_penalty,
                      .inverse_temperature = row.greedy() ? 0 : 1 / row.temperature,
                      .top_k = row.top_k < row.vocab ? row.top_k : 0,
                      .top_p = row.top_p,
                      .log_min_p = std::log(row.min_p),
                      .given = row.given.value_or(-1),
                      .logprobs = std::min(row.logprobs.value_or(-1), row.vocab),
                      .result = static_cast<int>(results_.host.size()),
                      .processed_logprobs = row.processed_logprobs});
  for (size_t i = 0; i < row.bias_tokens.size(); ++i) {
    edits.push_back({row.bias_tokens[i], row.bias_values[i]});
  }
  out.biases = {first_edit, edit_count()};
  for (const auto [token, output_count] : row.seen) {
    const float amount =
        row.presence_penalty + row.frequency_penalty * static_cast<float>(output_count);
    edits.push_back({token, output_count > 0 ? amount : 0});
  }
  out.penalties = {out.biases.end, edit_count()};
  for (TokenId token : row.banned) edits.push_back({token});
  out.bans = {out.penalties.end, edit_count()};
  out.mask = -1;
  if (!row.allowed.empty()) {
    std::vector<uint8_t>& masks = masks_.host;
    const auto [entry, is_new] = mask_offsets_.try_emplace(row.allowed.data(), masks.size());
    if (is_new) masks.insert(masks.end(), row.allowed.begin(), row.allowed.end());
    out.mask = entry->second;
  }
  results_.host.resize(results_.host.size() + 1 + std::max(out.logprobs, 0));
}

template <typename T>
absl::Status DeviceSampler::Reserve(Mirrored<T>& array, size_t count) {
  if (count <= array.capacity) return absl::OkStatus();
  // Freeing the old buffer would otherwise wait inside the driver, where no failure can end the
  // wait.
  RETURN_IF_ERROR(queue_.Await());
  constexpr size_t kMinCapacity = 1024;
  const size_t capacity = std::max(2 * count, kMinCapacity);
  ASSIGN_OR_RETURN(array.memory, queue_.device().Allocate(capacity * sizeof(T)));
  array.capacity = capacity;
  return absl::OkStatus();
}

void DeviceSampler::AddRows(std::span<const SampleRow> rows) {
  rows_.host.clear();
  edits_.host.clear();
  masks_.host.clear();
  mask_offsets_.clear();
  results_.host.clear();
  for (const SampleRow& row : rows) AddRow(row);
}

absl::StatusOr<SampleInputs> DeviceSampler::Upload(View logits, TokenId first_token) {
  RETURN_IF_ERROR(Reserve(rows_, rows_.host.size()));
  RETURN_IF_ERROR(Reserve(edits_, edits_.host.size()));
  RETURN_IF_ERROR(Reserve(masks_, masks_.host.size()));
  RETURN_IF_ERROR(Reserve(results_, results_.host.size()));
  queue_.Upload(rows_.host.data(), rows_.device(), std::span(rows_.host).size_bytes());
  queue_.Upload(edits_.host.data(), edits_.device(), std::span(edits_.host).size_bytes());
  queue_.Upload(masks_.host.data(), masks_.device(), masks_.host.size());
  return SampleInputs{logits, first_token, rows_.device(), edits_.device(), masks_.device()};
}

absl::Status DeviceSampler::Download(std::span<Sample> out) {
  RETURN_IF_ERROR(queue_.Download(results_.device(), results_.host.data(),
                                  std::span(results_.host).size_bytes()));
  for (size_t i = 0; i < rows_.host.size(); ++i) {
    const DeviceSampleRow& row = rows_.host[i];
    const TokenValue* result = &results_.host[row.result];
    out[i] = {};
    if (result->token < 0) continue;
    out[i] = {result->token, result->value, {result + 1, result + 1 + std::max(row.logprobs, 0)}};
    std::erase_if(out[i].top, [](TokenValue t) { return t.token < 0; });
  }
  return absl::OkStatus();
}

absl::Status DeviceSampler::Run(View logits, std::span<const SampleRow> rows,
                                std::span<Sample> out) {
  AddRows(rows);
  ASSIGN_OR_RETURN(const SampleInputs inputs, Upload(logits, /*first_token=*/0));
  queue_.Launch(sample_, logits.rows, {inputs, results_.device()});
  return Download(out);
}

absl::StatusOr<std::vector<int32_t>> DeviceSampler::RunOnShare(const LogitShare& share,
                                                               Collective& collective,
                                                               std::span<const SampleRow> rows,
                                                               std::span<Sample> out) {
  std::vector<int32_t> undecided(rows.size());
  std::iota(undecided.begin(), undecided.end(), 0);
  if (!queue_.uses(GpuFeature::kShardedSampling) || share.ranks > kMaxProposingRanks) {
    return undecided;
  }
  AddRows(rows);
  if (std::ranges::none_of(rows_.host, TakesProposals)) return undecided;
  RETURN_IF_ERROR(Reserve(proposals_, rows.size() * (1 + share.ranks)));
  ASSIGN_OR_RETURN(const SampleInputs inputs, Upload(share.logits, share.first_token));

  // A collective moves views, so each proposal passes for a row of floats.
  constexpr int kFloats = sizeof(Proposal) / sizeof(float);
  const int count = share.logits.rows;
  Proposal* own = proposals_.device();
  Proposal* all = own + count;
  const Shares columns{share.ranks, share.ranks, kFloats};
  queue_.Launch(propose_, count, {inputs, own});
  RETURN_IF_ERROR(collective.AllGather(
      {own, count, kFloats, kFloats},
      {all, count, columns.total(), static_cast<size_t>(columns.total())}, columns));
  queue_.Launch(decide_, count, {inputs.rows, all, share.ranks, results_.device()});
  RETURN_IF_ERROR(Download(out));
  std::erase_if(undecided, [this](int32_t row) {
    return results_.host[rows_.host[row].result].token != kUndecided;
  });
  return undecided;
}

}  // namespace shardwell::cuda
