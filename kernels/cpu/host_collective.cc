// Builds all-reduce and all-gather from rounds of an Exchange, cutting large views into messages.
#include "kernels/cpu/host_collective.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "kernels/cpu/row_ops.h"

namespace shardwell {
namespace {

class HostCollective final : public Collective {
 public:
  explicit HostCollective(std::unique_ptr<Exchange> exchange) : exchange_(std::move(exchange)) {}

  absl::Status AllReduce(View values) override {
    if (exchange_ == nullptr) return absl::OkStatus();
    const size_t total = values.rows * values.stride;
    for (size_t at = 0; at < total; at += Exchange::kMaxFloats) {
      const auto count = static_cast<int>(std::min<size_t>(Exchange::kMaxFloats, total - at));
      float* part = values.Row(0) + at;
      std::copy_n(part, count, exchange_->Outbox());
      ASSIGN_OR_RETURN(const auto messages, exchange_->Swap(count));
      // Every rank adds the messages in rank order, so that all get the same bits.
      for (size_t rank = 1; rank < messages.size(); ++rank) {
        cpu::AddRows(rank == 1 ? messages[0] : part, messages[rank], count, part);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AllGather(View own, View all, std::span<const Range> columns) override {
    if (exchange_ == nullptr) return absl::OkStatus();
    const int widest = std::ranges::max(columns, {}, &Range::size).size();
    // Each round carries a rectangle of `height` rows by `width` columns from every rank.
    const int width = std::min(widest, Exchange::kMaxFloats);
    const int height = Exchange::kMaxFloats / width;
    for (int row = 0; row < all.rows; row += height) {
      const Range rows{row, std::min(row + height, all.rows)};
      for (int offset = 0; offset < widest; offset += width) {
        RETURN_IF_ERROR(
            GatherPart(own.Rows(rows), all.Rows(rows), columns, {offset, offset + width}));
      }
    }
    return absl::OkStatus();
  }

  void Abort() override {
    if (exchange_ != nullptr) exchange_->Abort();
  }

 private:
  // Gathers the columns `part` of every rank's share in one round. `part` counts from the start of
  // each share, and may extend past its end.
  absl::Status GatherPart(View own, View all, std::span<const Range> columns, Range part) {
    const auto part_of = [part](View view) {
      return view.Columns({std::min(part.begin, view.cols), std::min(part.end, view.cols)});
    };
    const size_t stride = part.size();
    const View sent = part_of(own);
    float* outbox = exchange_->Outbox();
    for (int r = 0; r < sent.rows; ++r) std::copy_n(sent.Row(r), sent.cols, outbox + r * stride);
    ASSIGN_OR_RETURN(const auto messages, exchange_->Swap(all.rows * part.size()));
    for (size_t rank = 0; rank < messages.size(); ++rank) {
      const View theirs = part_of(all.Columns(columns[rank]));
      for (int r = 0; r < theirs.rows; ++r) {
        std::copy_n(messages[rank] + r * stride, theirs.cols, theirs.Row(r));
      }
    }
    return absl::OkStatus();
  }

  // This is null in a group of one rank.
  const std::unique_ptr<Exchange> exchange_;
};

}  // namespace

std::unique_ptr<Collective> MakeHostCollective(std::unique_ptr<Exchange> exchange) {
  return std::make_unique<HostCollective>(std::move(exchange));
}

}  // namespace shardwell
