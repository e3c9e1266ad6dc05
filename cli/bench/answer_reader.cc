// Parses an OpenAI event stream, and notes when each token arrives.
#include "cli/bench/answer_reader.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell::bench {
namespace {

// A generous allowance for the event that carries one token.
constexpr size_t kMaxBytesPerToken = 4096;
constexpr size_t kMaxQuotedBytes = 500;

absl::Status ReadUsage(const Json& usage, Reply& reply) {
  RETURN_IF_ERROR(RequireField(usage, "prompt_tokens", &reply.input_tokens));
  RETURN_IF_ERROR(RequireField(usage, "completion_tokens", &reply.output_tokens));
  reply.has_usage = true;
  const Json* details = Find(usage, "prompt_tokens_details");
  if (details == nullptr) return absl::OkStatus();
  return ReadField(*details, "cached_tokens", &reply.cached_tokens);
}

// Appends the choice's text to `text`, and returns whether the choice carries a token. One without
// text counts too, since a token may have none, unless it has a role or a finish reason: some
// servers send those in events of their own.
absl::StatusOr<bool> ReadChoice(const Json& choice, std::string& text) {
  const Json* delta = Find(choice, "delta");
  const Json& fields = delta != nullptr ? *delta : choice;
  std::string piece;
  RETURN_IF_ERROR(ReadField(fields, delta != nullptr ? "content" : "text", &piece));
  text += piece;
  for (const char* key : {"reasoning", "reasoning_content", "tool_calls"}) {
    const Json* other = Find(fields, key);
    if (other == nullptr) continue;
    if (other->is_string() ? !other->get_string().empty() : !IsEmpty(*other)) return true;
  }
  return !piece.empty() ||
         (Find(fields, "role") == nullptr && Find(choice, "finish_reason") == nullptr);
}

}  // namespace

std::string ErrorMessage(std::string_view body) {
  const Json parsed = ParseJson(body).value_or(Json());
  const Json* error = Find(parsed, "error");
  for (const Json* message : {Find(error != nullptr ? *error : parsed, "message"), error}) {
    if (message != nullptr && message->is_string())
      return std::string(message->get_string().subview(0, kMaxQuotedBytes));
  }
  return std::string(absl::StripAsciiWhitespace(body.substr(0, kMaxQuotedBytes)));
}

AnswerReader::AnswerReader(const Request& request, Clock::time_point sent)
    : reply_{.sent = sent, .input_tokens = request.input_tokens},
      bytes_left_(2 * kMaxEventBytes + kMaxBytesPerToken * request.output_tokens) {}

absl::Status AnswerReader::Add(std::string_view bytes, Clock::time_point now) {
  if (bytes.size() > bytes_left_)
    return absl::OutOfRangeError("the stream is far longer than the tokens that were asked for");
  bytes_left_ -= bytes.size();
  while (!bytes.empty()) {
    const size_t end = bytes.find('\n');
    line_ += bytes.substr(0, end);
    if (line_.size() + data_.size() > kMaxEventBytes)
      return absl::OutOfRangeError(absl::StrCat("an event has over ", kMaxEventBytes, " bytes"));
    if (end == std::string_view::npos) break;
    bytes.remove_prefix(end + 1);
    RETURN_IF_ERROR(EndLine(now));
  }
  return absl::OkStatus();
}

absl::Status AnswerReader::EndLine(Clock::time_point now) {
  const std::string whole = std::exchange(line_, "");
  std::string_view line = absl::StripSuffix(whole, "\r");
  if (line.empty()) {
    const std::string data = std::exchange(data_, "");
    return HandleEvent(absl::StripAsciiWhitespace(data), now);
  }
  if (absl::ConsumePrefix(&line, "data:")) absl::StrAppend(&data_, line, "\n");
  return absl::OkStatus();
}

absl::Status AnswerReader::HandleEvent(std::string_view data, Clock::time_point now) {
  finished_ |= data == "[DONE]";
  if (data.empty() || data == "[DONE]") return absl::OkStatus();
  const absl::StatusOr<Json> event = ParseJson(data);
  if (!event.ok()) return Annotate(event.status(), "an event of the stream");
  if (Find(*event, "error") != nullptr) return absl::UnknownError(ErrorMessage(data));
  if (const Json* usage = Find(*event, "usage"))
    RETURN_IF_ERROR(Annotate(ReadUsage(*usage, reply_), "the stream's usage"));
  const Json* choices = Find(*event, "choices");
  if (choices == nullptr || !choices->is_array() || IsEmpty(*choices)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool has_token, ReadChoice(choices->at(0), reply_.text));
  const bool ends = Find(choices->at(0), "finish_reason") != nullptr;
  if (has_token || (ends && reply_.arrivals.empty())) reply_.arrivals.push_back(now);
  reply_.ended = now;
  finished_ |= ends;
  return absl::OkStatus();
}

absl::StatusOr<Reply> AnswerReader::Finish() && {
  // The last event need not have its blank line.
  RETURN_IF_ERROR(Add("\n\n", Clock::now()));
  if (reply_.arrivals.empty())
    return absl::DataLossError("the answer has no event with a token; the server must stream");
  if (!finished_) return absl::DataLossError("the stream broke off before its end");
  if (!reply_.has_usage) reply_.output_tokens = static_cast<int>(reply_.arrivals.size());
  return std::move(reply_);
}

}  // namespace shardwell::bench
