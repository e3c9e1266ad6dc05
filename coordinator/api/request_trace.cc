// Lists the names of the spans and of their attributes.
#include "coordinator/api/request_trace.h"

#include <string>
#include <variant>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/utf8.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/prepared_request.h"
#include "coordinator/api/request_log.h"
#include "coordinator/api/timeline.h"
#include "proto/shardwell.pb.h"

namespace shardwell {
namespace {

const char* NameOf(Phase phase) {
  switch (phase) {
    case Phase::kQueued:
      return "queue";
    case Phase::kRestore:
      return "restore";
    case Phase::kPrefill:
      return "prefill";
    case Phase::kHandOff:
      return "hand-off";
    case Phase::kDecode:
      return "decode";
    case Phase::kRecovery:
      return "recovery";
  }
  LOG(FATAL) << "unknown phase";
}

// Returns `value` rounded to six digits, so that 0.7 is not shown as 0.699999988.
double AsWritten(float value) { return std::stod(absl::StrCat(value)); }

}  // namespace

Span ServerSpan(std::string_view id, std::string_view route, absl::Time arrival,
                const absl::Status& status) {
  Span span{.name = "llm_request",
            .begin = arrival,
            .end = absl::Now(),
            .attributes = {{"gen_ai.request.id", ToValidUtf8(id.substr(0, kMaxRequestIdBytes))},
                           {"shardwell.route", std::string(route)}}};
  if (status.ok()) return span;
  span.attributes.emplace_back("error.type", StatusName(status));
  const LogField explanation = Explanation(status);
  span.error = absl::StrCat(explanation.name == "field" ? "the field at fault is " : "",
                            std::get<std::string>(explanation.value));
  if (span.error.empty()) span.error = StatusName(status);
  return span;
}

void DescribeRequest(const PreparedRequest& request, const v1::Usage& usage, Span& server) {
  // All prompts have the same parameters.
  const SequenceSpec& prompt = request.prompts[0];
  server.attributes.insert(
      server.attributes.end(),
      {{"gen_ai.response.model", ToValidUtf8(request.model)},
       {"gen_ai.request.temperature", AsWritten(prompt.sampling.temperature())},
       {"gen_ai.request.top_p", AsWritten(prompt.sampling.top_p())},
       {"gen_ai.request.n", int64_t{request.choices}},
       {"gen_ai.usage.num_sequences", int64_t{request.choices * std::ssize(request.prompts)}},
       {"gen_ai.usage.prompt_tokens", int64_t{usage.prompt_tokens()}},
       {"gen_ai.usage.completion_tokens", int64_t{usage.completion_tokens()}},
       {"shardwell.cached_tokens", int64_t{usage.cached_tokens()}}});
  if (request.has_max_tokens && prompt.max_length) {
    const int64_t limit = request.prompt_only ? 0 : *prompt.max_length - prompt.prompt_length();
    server.attributes.emplace_back("gen_ai.request.max_tokens", limit);
  }
}

void DescribeLatencies(const Metrics::FirstToken& first, absl::Duration last_token, Span& server) {
  const absl::Duration decode = last_token - first.since_arrival;
  for (const auto& [name, time] :
       {std::pair{"gen_ai.latency.time_in_queue", first.queue_time},
        {"gen_ai.latency.time_to_first_token", first.since_arrival},
        {"gen_ai.latency.time_in_model_prefill", first.prefill_time},
        {"gen_ai.latency.time_in_model_decode", decode},
        {"gen_ai.latency.time_in_model_inference", first.prefill_time + decode},
        {"gen_ai.latency.e2e", last_token}}) {
    server.attributes.emplace_back(name, absl::ToDoubleSeconds(time));
  }
}

std::vector<Span> PhaseSpans(const Timeline& timeline, Span& server) {
  if (const int64_t dropped = timeline.dropped_intervals(); dropped > 0)
    server.attributes.emplace_back("shardwell.dropped_spans", dropped);
  std::vector<Span> spans;
  for (const auto& [phase, prompt, group, begin, end] : timeline.intervals()) {
    Span& span = spans.emplace_back(Span{.name = NameOf(phase), .begin = begin, .end = end});
    span.attributes.emplace_back("shardwell.prompt_index", int64_t{prompt});
    if (group) span.attributes.emplace_back("shardwell.group", int64_t{*group});
  }
  return spans;
}

}  // namespace shardwell
