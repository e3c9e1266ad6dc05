#include "worker/adapter_receiver.h"

#include <utility>

#include "base/status.h"
#include "worker/protocol_checks.h"

namespace shardwell {

rank::AdapterRequest RequestChunk(const rank::LoadAdapter& order, uint64_t offset) {
  rank::AdapterRequest request;
  request.set_epoch(order.epoch());
  request.set_slot(order.slot());
  request.set_offset(offset);
  return request;
}

absl::Status AdapterReceiver::Expect(const rank::LoadAdapter& order) {
  RETURN_IF_ERROR(CheckLoadAdapter(order));
  transfers_[order.slot()] = {.adapter = {.order = order}};
  return absl::OkStatus();
}

absl::StatusOr<std::variant<rank::AdapterRequest, AdapterReceiver::Received>> AdapterReceiver::Add(
    const rank::AdapterChunk& chunk) {
  const auto it = transfers_.find(chunk.slot());
  if (it == transfers_.end() || chunk.data().empty() ||
      chunk.offset() != it->second.adapter.bytes.size() ||
      chunk.offset() + chunk.data().size() > it->second.adapter.order.bytes()) {
    return Invalid("the coordinator sent a part of an adapter out of turn");
  }
  auto& [order, bytes] = it->second.adapter;
  bytes += chunk.data();
  it->second.hash.Update(chunk.data());
  if (bytes.size() < order.bytes()) return RequestChunk(order, bytes.size());
  Transfer whole = std::move(transfers_.extract(it).mapped());
  if (ToHex(whole.hash.Finish()) != whole.adapter.order.digest()) {
    return absl::DataLossError("an adapter has arrived damaged");
  }
  return std::move(whole.adapter);
}

}  // namespace shardwell
