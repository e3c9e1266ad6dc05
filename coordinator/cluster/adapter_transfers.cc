#include "coordinator/cluster/adapter_transfers.h"

#include <string_view>
#include <utility>

#include "base/status.h"

namespace shardwell {
namespace {

// A chunk takes under a millisecond on a link of 10 Gbit/s.
constexpr size_t kChunkBytes = size_t{1} << 20;

}  // namespace

void AdapterTransfers::Begin(AdapterLoad load) {
  if (transfers_.empty()) last_progress_ = clock_.now;
  rank::CoordinatorMessage message;
  rank::LoadAdapter& order = *message.mutable_load_adapter();
  order.set_epoch(epoch_);
  order.set_slot(load.slot);
  order.set_digest(load.adapter->digest);
  order.set_bytes(load.adapter->bytes.size());
  Transfer& transfer = transfers_[load.slot] = {.adapter = std::move(load.adapter)};
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    transfer.sent[rank] = 0;
    ranks_[rank]->Send(message);
  }
}

absl::Status AdapterTransfers::OnRequest(int rank, const rank::AdapterRequest& request) {
  const auto it = transfers_.find(request.slot());
  if (it == transfers_.end() || !it->second.sent.contains(rank) ||
      request.offset() != it->second.sent[rank] ||
      request.offset() >= it->second.adapter->bytes.size()) {
    return Invalid("it asked for a part of an adapter out of turn");
  }
  const std::string_view whole = it->second.adapter->bytes;
  rank::CoordinatorMessage message;
  rank::AdapterChunk& chunk = *message.mutable_adapter_chunk();
  chunk.set_epoch(epoch_);
  chunk.set_slot(request.slot());
  chunk.set_offset(request.offset());
  chunk.set_data(whole.substr(request.offset(), kChunkBytes));
  it->second.sent[rank] += chunk.data().size();
  ranks_[rank]->Send(std::move(message));
  last_progress_ = clock_.now;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<AdapterTransfers::Outcome>> AdapterTransfers::OnLoaded(
    int rank, const rank::AdapterLoaded& loaded) {
  const auto it = transfers_.find(loaded.slot());
  if (it == transfers_.end() || it->second.sent.erase(rank) == 0) {
    return Invalid("it loaded adapter slot ", loaded.slot(), " unasked");
  }
  last_progress_ = clock_.now;
  Transfer& transfer = it->second;
  if (!loaded.error().empty()) {
    transfer.status.Update(absl::InternalError(
        absl::StrCat("rank ", rank, " cannot load the adapter: ", Printable(loaded.error()))));
  }
  if (!transfer.sent.empty()) return std::nullopt;
  Outcome outcome{loaded.slot(), transfer.status};
  transfers_.erase(it);
  return outcome;
}

absl::Duration AdapterTransfers::StalledFor() const {
  return transfers_.empty() ? absl::ZeroDuration() : clock_.now - last_progress_;
}

}  // namespace shardwell
