#include "text/tokenizer/token_sink.h"

#include <algorithm>
#include <utility>

namespace shardwell {

absl::Status TokenSink::Add(std::span<const TokenId> ids) {
  RETURN_IF_ERROR(Expect(ids.size()));
  ids = ids.first(std::min(ids.size(), keep_first_ - count_));
  count_ += ids.size();
  if (ids.size() > keep_last_) ids = ids.last(keep_last_);
  // Waiting for twice as many ids as are kept means that each is moved only once.
  if (ids_->size() / 2 >= keep_last_) DropAllButLast();
  RETURN_IF_ERROR(ids_.MakeRoom(ids.size()));
  ids_->insert(ids_->end(), ids.begin(), ids.end());
  has_enough_ = count_ == keep_first_;
  return has_enough_ ? absl::CancelledError("the text's first tokens are known") : absl::OkStatus();
}

absl::Status TokenSink::Overflow() {
  overflowed_ = true;
  return absl::CancelledError("the text has too many tokens");
}

void TokenSink::DropAllButLast() {
  if (ids_->size() > keep_last_) ids_->erase(ids_->begin(), ids_->end() - keep_last_);
}

absl::StatusOr<std::vector<TokenId>> TokenSink::Finish(const absl::Status& status) {
  if (overflowed_) {
    RETURN_IF_ERROR(ids_.MakeRoom(room() + 1));
    ids_->resize(max_tokens_ + 1);
  } else if (!has_enough_) {
    RETURN_IF_ERROR(status);
    DropAllButLast();
  }
  return std::move(*ids_);
}

}  // namespace shardwell
