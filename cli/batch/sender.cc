// Decides how many requests are open, and which failures are worth another attempt.
#include "cli/batch/sender.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell::batch {
namespace {

constexpr int kOk = 200;
constexpr int kTooManyRequests = 429;
constexpr int kBadGateway = 502;
constexpr int kServiceUnavailable = 503;

// No further request is opened while the open ones have this many bytes.
constexpr uint64_t kMaxOpenBytes = 256 << 20;
// A request that is lost this often may itself be the cause, and so fails.
constexpr int kMaxLosses = 5;
// A 429 with this word loses an answer that had begun, and that may never fit the server's memory.
constexpr std::string_view kOutgrown = "outgrown";
// This is the server's own Retry-After.
constexpr absl::Duration kRetryDelay = absl::Seconds(1);
constexpr absl::Duration kPollPeriod = absl::Milliseconds(100);

// Returns the message of an error in OpenAI's or Anthropic's form, or else the HTTP status.
std::string ErrorMessage(int status_code, const Json& body) {
  std::string message = absl::StrCat("the server answered with HTTP status ", status_code);
  ReadField(MemberOrNull(body, "error"), "message", &message).IgnoreError();
  return message;
}

// Returns one count of an answer's usage, which some APIs call by another name.
int64_t TokenCount(const Json& body, std::string_view name, std::string_view other_name) {
  int count = 0;
  for (const std::string_view key : {other_name, name})
    ReadField(MemberOrNull(body, "usage"), key, &count).IgnoreError();
  return count;
}

// Finds a wrong address or key, which would otherwise fail every line.
absl::Status CheckEndpoint(const Endpoint& endpoint) {
  const std::string path = "/v1/models";
  const absl::StatusOr<HttpAnswer> answer = Get(endpoint, path);
  if (!answer.ok()) return Annotate(answer.status(), endpoint.url);
  if (answer->status_code == kOk) return absl::OkStatus();
  return Invalid(endpoint.url, path, ": ",
                 ErrorMessage(answer->status_code, ParseJson(answer->body).value_or(Json())));
}

class Sender {
 public:
  Sender(const Input& input, const SendOptions& options, Output& output, Progress& progress)
      : input_(input),
        options_(options),
        output_(output),
        progress_(progress),
        pool_(options.endpoint, kMaxAnswerBytes),
        unsent_(output.Missing()),
        window_(options.max_concurrency) {
    std::ranges::reverse(unsent_);
  }

  absl::Status Run(const std::stop_token& stop) {
    while (!stop.stop_requested() && (open_ > 0 || !unsent_.empty())) {
      if (absl::Now() >= resume_at_) RETURN_IF_ERROR(outage_began_ ? Probe() : OpenRequests());
      for (HttpPool::Ended& ended : pool_.Wait(kPollPeriod)) RETURN_IF_ERROR(OnEnd(ended));
      progress_.Tick();
    }
    return absl::OkStatus();
  }

 private:
  absl::Status OpenRequests() {
    while (!unsent_.empty() && open_ < window_ && open_bytes_ < kMaxOpenBytes) {
      const Entry& entry = input_.entries()[unsent_.back()];
      ASSIGN_OR_RETURN(Request request, input_.Read(entry));
      pool_.Post(unsent_.back(), entry.id, std::move(request));
      unsent_.pop_back();
      ++open_;
      open_bytes_ += entry.extent.size;
    }
    return absl::OkStatus();
  }

  // Ends the outage if the server is ready again, or the run if the outage has lasted too long.
  absl::Status Probe() {
    const absl::StatusOr<HttpAnswer> answer = Get(options_.endpoint, "/ready");
    if (answer.ok() && answer->status_code == kOk) {
      outage_began_.reset();
      return absl::OkStatus();
    }
    resume_at_ = absl::Now() + kRetryDelay;
    if (absl::Now() - *outage_began_ < options_.outage_timeout) return absl::OkStatus();
    return absl::AbortedError(absl::StrCat(options_.endpoint.url, " has not served for ",
                                           absl::FormatDuration(options_.outage_timeout)));
  }

  absl::Status OnEnd(HttpPool::Ended& ended) {
    const size_t entry = ended.tag;
    --open_;
    open_bytes_ -= input_.entries()[entry].extent.size;
    const int code = ended.answer.ok() ? ended.answer->status_code : 0;
    const bool full = code == kTooManyRequests;
    const bool outgrown = full && absl::StrContains(ended.answer->body, kOutgrown);
    const bool away = absl::IsUnavailable(ended.answer.status()) || code == kBadGateway ||
                      code == kServiceUnavailable;
    bool retry = full;
    if (outgrown || away) retry = ++losses_[entry] < kMaxLosses;
    if (retry) {
      if (away) BeginOutage();
      // The server holds no more than are open now. Each answer makes room for one more.
      if (full) window_ = std::max(outgrown ? open_ / 2 : open_, 1);
      if (full && !outgrown && open_ == 0) resume_at_ = absl::Now() + kRetryDelay;
      unsent_.push_back(entry);
      return absl::OkStatus();
    }
    losses_.erase(entry);
    window_ = std::min(window_ + 1, options_.max_concurrency);
    return Record(entry, std::move(ended.answer));
  }

  void BeginOutage() {
    if (outage_began_) return;
    LOG(WARNING) << options_.endpoint.url << " has stopped serving; waiting for up to "
                 << options_.outage_timeout;
    outage_began_ = absl::Now();
    resume_at_ = *outage_began_ + kRetryDelay;
  }

  absl::Status Record(size_t entry, absl::StatusOr<HttpAnswer> answer) {
    const Json body = answer.ok() ? ParseJson(answer->body).value_or(Json()) : Json();
    Result result;
    if (body.is_object()) result = {answer->status_code, std::move(answer->body)};
    if (result.status_code == kOk) {
      progress_.AddSuccess(TokenCount(body, "prompt_tokens", "input_tokens"),
                           TokenCount(body, "completion_tokens", "output_tokens"));
    } else {
      result.error_code = body.is_object() ? "request_failed" : "no_answer";
      result.error_message = answer.ok() ? ErrorMessage(answer->status_code, body)
                                         : std::string(answer.status().message());
      progress_.AddFailure(input_.entries()[entry].line, result.error_message);
    }
    return output_.Append(entry, result);
  }

  const Input& input_;
  const SendOptions& options_;
  Output& output_;
  Progress& progress_;
  HttpPool pool_;
  // The entries that wait to be sent, with the next one last.
  std::vector<size_t> unsent_;
  std::map<size_t, int> losses_;
  // The most requests that may be open now.
  int window_;
  int open_ = 0;
  uint64_t open_bytes_ = 0;
  // Nothing is sent before this time.
  absl::Time resume_at_ = absl::InfinitePast();
  std::optional<absl::Time> outage_began_;
};

}  // namespace

absl::Status SendMissing(const Input& input, const SendOptions& options,
                         const std::stop_token& stop, Output& output, Progress& progress) {
  RETURN_IF_ERROR(CheckEndpoint(options.endpoint));
  progress.Start();
  return Sender(input, options, output, progress).Run(stop);
}

}  // namespace shardwell::batch
