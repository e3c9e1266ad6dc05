// Packs the rows' sampling options for the kernel, launches it, and unpacks its results.
#include "kernels/cuda/sampling/device_sampler.h"

#include <algorithm>
#include <cmath>

namespace shardwell::cuda {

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
                      .result = static_cast<int>(results_.host.size())});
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
absl::Status DeviceSampler::Reserve(Mirrored<T>& array) {
  if (array.host.size() <= array.capacity) return absl::OkStatus();
  // Freeing the old buffer would otherwise wait inside the driver, where no failure can end the
  // wait.
  RETURN_IF_ERROR(queue_.Await());
  constexpr size_t kMinCapacity = 1024;
  const size_t capacity = std::max(2 * array.host.size(), kMinCapacity);
  ASSIGN_OR_RETURN(array.memory, queue_.device().Allocate(capacity * sizeof(T)));
  array.capacity = capacity;
  return absl::OkStatus();
}

absl::Status DeviceSampler::Run(View logits, std::span<const SampleRow> rows,
                                std::span<Sample> out) {
  rows_.host.clear();
  edits_.host.clear();
  masks_.host.clear();
  mask_offsets_.clear();
  results_.host.clear();
  for (const SampleRow& row : rows) AddRow(row);
  RETURN_IF_ERROR(Reserve(rows_));
  RETURN_IF_ERROR(Reserve(edits_));
  RETURN_IF_ERROR(Reserve(masks_));
  RETURN_IF_ERROR(Reserve(results_));
  queue_.Upload(rows_.host.data(), rows_.device(), std::span(rows_.host).size_bytes());
  queue_.Upload(edits_.host.data(), edits_.device(), std::span(edits_.host).size_bytes());
  queue_.Upload(masks_.host.data(), masks_.device(), masks_.host.size());
  queue_.Launch(kernel_, logits.rows,
                {logits, rows_.device(), edits_.device(), masks_.device(), results_.device()});
  RETURN_IF_ERROR(queue_.Download(results_.device(), results_.host.data(),
                                  std::span(results_.host).size_bytes()));

  for (size_t i = 0; i < rows.size(); ++i) {
    const DeviceSampleRow& row = rows_.host[i];
    const TokenValue* result = &results_.host[row.result];
    out[i] = {};
    if (result->token < 0) continue;
    out[i] = {result->token, result->value, {result + 1, result + 1 + std::max(row.logprobs, 0)}};
  }
  return absl::OkStatus();
}

}  // namespace shardwell::cuda
