#include "kernels/cuda/sampling/device_sampler.h"

#include <algorithm>
#include <cmath>

namespace shardwell::cuda {

void DeviceSampler::AddRow(const SampleRow& row) {
  std::vector<LogitEdit>& edits = edits_.host;
  int end = static_cast<int>(edits.size());
  const auto added = [&] { return Range{std::exchange(end, static_cast<int>(edits.size())), end}; };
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
  out.biases = added();
  for (const auto [token, in_output] : row.seen) {
    const float amount =
        row.presence_penalty + row.frequency_penalty * static_cast<float>(in_output);
    edits.push_back({token, in_output > 0 ? amount : 0});
  }
  out.penalties = added();
  for (TokenId token : row.banned) edits.push_back({token});
  out.bans = added();
  out.mask = -1;
  if (!row.allowed.empty()) {
    std::vector<uint8_t>& masks = masks_.host;
    const auto [place, is_new] = mask_places_.try_emplace(row.allowed.data(), masks.size());
    if (is_new) masks.insert(masks.end(), row.allowed.begin(), row.allowed.end());
    out.mask = place->second;
  }
  results_.host.resize(results_.host.size() + 1 + std::max(out.logprobs, 0));
}

template <typename T>
absl::Status DeviceSampler::Reserve(Mirrored<T>& array) {
  if (array.host.size() <= array.capacity) return absl::OkStatus();
  RETURN_IF_ERROR(queue_.Await());  // Or freeing would wait, inside the driver.
  const size_t capacity = std::max<size_t>(2 * array.host.size(), 1024);
  ASSIGN_OR_RETURN(array.memory, queue_.device().Allocate(capacity * sizeof(T)));
  array.capacity = capacity;
  return absl::OkStatus();
}

absl::Status DeviceSampler::Run(View logits, std::span<const SampleRow> rows,
                                std::span<Sample> out) {
  rows_.host.clear();
  edits_.host.clear();
  masks_.host.clear();
  mask_places_.clear();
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
