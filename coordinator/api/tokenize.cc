// Calls the tokenizer and the detokenizer, and reserves their memory.
#include "coordinator/api/tokenize.h"

#include <string>

#include "base/status.h"
#include "coordinator/api/chat.h"
#include "coordinator/api/checks.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/request.h"
#include "coordinator/api/request_memory.h"
#include "text/tokenizer/detokenizer.h"

namespace shardwell {
namespace {

// Returns the memory for a response of `bytes` bytes, with the copies that encode and send it.
size_t MemoryToSend(size_t bytes) {
  constexpr size_t kCopies = 4;
  return kMemoryPerRequest + bytes * kCopies;
}

}  // namespace

absl::StatusOr<std::vector<TokenId>> EncodeText(std::string_view text, EncodeOptions options,
                                                const ServedModel& model,
                                                MemoryReservation& memory) {
  if (!model.tokenizer) return Invalid("the model has no tokenizer.json; send token ids");
  const size_t before = memory.bytes();
  options.reserve_memory = [&](size_t bytes) { return memory.TryResize(before + bytes); };
  ASSIGN_OR_RETURN(std::vector<TokenId> ids, model.tokenizer->Encode(text, options));
  memory.Resize(before + ids.capacity() * sizeof(TokenId));
  return ids;
}

absl::StatusOr<v1::TokenizeResponse> Tokenize(const v1::TokenizeRequest& request,
                                              const ServedModel& model, MemoryReservation& memory) {
  v1::TokenizeResponse response;
  if (request.has_chat()) {
    if (!request.text().empty()) return Invalid("give `text` or `chat`, not both");
    ASSIGN_OR_RETURN(*response.mutable_text(), RenderChat(request.chat(), model, memory));
  }
  ASSIGN_OR_RETURN(const auto ids,
                   EncodeText(request.has_chat() ? response.text() : request.text(),
                              {.add_special_tokens = AddsSpecialTokens(request)}, model, memory));
  RETURN_IF_ERROR(
      memory.TryResize(MemoryToSend(ids.size() * sizeof(TokenId) + response.text().size())));
  response.mutable_token_ids()->Assign(ids.begin(), ids.end());
  return response;
}

absl::StatusOr<v1::DetokenizeResponse> Detokenize(const v1::DetokenizeRequest& request,
                                                  const ServedModel& model,
                                                  MemoryReservation& memory) {
  if (!model.tokenizer) return Invalid("the model has no tokenizer.json");
  size_t bytes = 0;
  for (const int64_t id : request.token_ids()) {
    RETURN_IF_ERROR(CheckTokenId("tokens", id, model));
    bytes += model.tokenizer->BytesOf(static_cast<TokenId>(id)).size();
    RETURN_IF_ERROR(CheckSize("tokens", bytes, kMaxDetokenizedBytes, "bytes of text or more"));
  }
  RETURN_IF_ERROR(memory.TryResize(request.SpaceUsedLong() + MemoryToSend(bytes)));
  Detokenizer detokenizer(*model.tokenizer, {}, /*skip_special_tokens=*/false);
  v1::DetokenizeResponse response;
  std::string& text = *response.mutable_text();
  text.reserve(bytes);
  for (const int64_t id : request.token_ids()) text += detokenizer.Add(static_cast<TokenId>(id));
  text += detokenizer.Finish();
  return response;
}

}  // namespace shardwell
