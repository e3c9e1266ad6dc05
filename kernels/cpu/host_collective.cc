#include "kernels/cpu/host_collective.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "kernels/cpu/row_ops.h"

namespace shardwell {
namespace {

class HostCollective final : public Collective {
 public:
  HostCollective(int rank, std::unique_ptr<Exchange> exchange)
      : rank_(rank), exchange_(std::move(exchange)) {}

  absl::Status AllReduce(View values) override {
    const size_t total = exchange_ != nullptr ? values.rows * values.stride : 0;
    for (size_t at = 0; at < total; at += Exchange::kMaxFloats) {
      const auto count = static_cast<int>(std::min<size_t>(Exchange::kMaxFloats, total - at));
      float* part = values.data + at;
      std::copy_n(part, count, exchange_->Outbox());
      ASSIGN_OR_RETURN(const auto messages, exchange_->Swap(count));
      for (size_t rank = 1; rank < messages.size(); ++rank) {
        cpu::AddRows(rank == 1 ? messages[0] : part, messages[rank], count, part);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AllGather(View values, std::span<const Range> columns) override {
    if (exchange_ == nullptr) return absl::OkStatus();
    const int widest = std::ranges::max(columns, {}, &Range::size).size();
    const int width = std::min(widest, Exchange::kMaxFloats);
    const int height = Exchange::kMaxFloats / width;
    for (int row = 0; row < values.rows; row += height) {
      const View rows = values.Rows({row, std::min(row + height, values.rows)});
      for (int offset = 0; offset < widest; offset += width) {
        RETURN_IF_ERROR(GatherPart(rows, columns, {offset, offset + width}));
      }
    }
    return absl::OkStatus();
  }

  void Abort() override {
    if (exchange_ != nullptr) exchange_->Abort();
  }

 private:
  // `part` counts from the start of each rank's columns, and may run past their end.
  absl::Status GatherPart(View values, std::span<const Range> columns, Range part) {
    const auto of_rank = [&](size_t rank) {
      const auto [begin, end] = columns[rank];
      return values.Columns({std::min(begin + part.begin, end), std::min(begin + part.end, end)});
    };
    const size_t stride = part.size();
    const View own = of_rank(rank_);
    float* outbox = exchange_->Outbox();
    for (int r = 0; r < own.rows; ++r) std::copy_n(own.Row(r), own.cols, outbox + r * stride);
    ASSIGN_OR_RETURN(const auto messages, exchange_->Swap(values.rows * part.size()));
    for (size_t rank = 0; rank < messages.size(); ++rank) {
      const View theirs = of_rank(rank);
      for (int r = 0; rank != rank_ && r < theirs.rows; ++r) {
        std::copy_n(messages[rank] + r * stride, theirs.cols, theirs.Row(r));
      }
    }
    return absl::OkStatus();
  }

  const int rank_;
  const std::unique_ptr<Exchange> exchange_;
};

}  // namespace

std::unique_ptr<Collective> MakeHostCollective(int rank, std::unique_ptr<Exchange> exchange) {
  return std::make_unique<HostCollective>(rank, std::move(exchange));
}

}  // namespace shardwell
