// Builds all-reduce and all-gather from rounds of an Exchange, cutting large views into messages.
#include "kernels/cpu/host_collective.h"

#include <algorithm>
#include <utility>
#include <vector>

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

  absl::Status AllGather(View own, View all, const Shares& columns) override {
    places_.clear();
    for (int rank = 0; rank < columns.ranks; ++rank) {
      places_.push_back(all.Columns(columns.Of(rank)));
    }
    return Gather(own);
  }

  absl::Status AllGatherExperts(View rows, const Routes& routes, const Shares& experts) override {
    // Without an exchange the routes may be in a device's memory.
    if (exchange_ == nullptr) return absl::OkStatus();
    const auto rows_of = [&](Range held) {
      return rows.Rows({routes.starts[held.begin], routes.starts[held.end]});
    };
    places_.clear();
    for (int rank = 0; rank < experts.ranks; ++rank) places_.push_back(rows_of(experts.Of(rank)));
    return Gather(rows_of(routes.held));
  }

  void Abort() override {
    if (exchange_ != nullptr) exchange_->Abort();
  }

 private:
  // Copies the `own` of each rank r to places_[r], which has its shape.
  absl::Status Gather(View own) {
    if (exchange_ == nullptr) return absl::OkStatus();
    const int tallest = std::ranges::max(places_, {}, &View::rows).rows;
    const int widest = std::ranges::max(places_, {}, &View::cols).cols;
    // Each round carries a rectangle of `height` rows by `width` columns from every rank.
    const int width = std::min(widest, Exchange::kMaxFloats);
    const int height = Exchange::kMaxFloats / width;
    for (int row = 0; row < tallest; row += height) {
      const Range rows{row, std::min(row + height, tallest)};
      for (int column = 0; column < widest; column += width) {
        RETURN_IF_ERROR(GatherPart(own, rows, {column, column + width}));
      }
    }
    return absl::OkStatus();
  }

  // Gathers one rectangle of every rank's view in one round. It may extend past a view's ends.
  absl::Status GatherPart(View own, Range rows, Range columns) {
    const auto part_of = [&](View view) {
      return view.Rows({std::min(rows.begin, view.rows), std::min(rows.end, view.rows)})
          .Columns({std::min(columns.begin, view.cols), std::min(columns.end, view.cols)});
    };
    const size_t stride = columns.size();
    const View sent = part_of(own);
    float* outbox = exchange_->Outbox();
    for (int r = 0; r < sent.rows; ++r) std::copy_n(sent.Row(r), sent.cols, outbox + r * stride);
    ASSIGN_OR_RETURN(const auto messages, exchange_->Swap(rows.size() * columns.size()));
    for (size_t rank = 0; rank < messages.size(); ++rank) {
      const View theirs = part_of(places_[rank]);
      if (theirs.data == sent.data && messages[rank] == outbox) continue;
      for (int r = 0; r < theirs.rows; ++r) {
        std::copy_n(messages[rank] + r * stride, theirs.cols, theirs.Row(r));
      }
    }
    return absl::OkStatus();
  }

  // This is null in a group of one rank.
  const std::unique_ptr<Exchange> exchange_;
  // Where each rank's part of the present gather goes. It is a member so that its memory is reused.
  std::vector<View> places_;
};

}  // namespace

std::unique_ptr<Collective> MakeHostCollective(std::unique_ptr<Exchange> exchange) {
  return std::make_unique<HostCollective>(std::move(exchange));
}

}  // namespace shardwell
