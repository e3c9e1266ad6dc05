#include <iostream>
#include <iterator>
#include <memory>

#include "base/status.h"
#include "base/utf8.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/resuming_stream.h"
#include "coordinator/api/response_builder.h"

namespace shardwell {
namespace {

struct Options {
  Client client;
  std::string prompt;
  int max_tokens = 128;
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<int> top_k;
  std::optional<int> logprobs;
  std::optional<int64_t> seed;
  std::vector<std::string> stops;
  std::string cache_salt;
  bool ignore_eos = false;
  bool json = false;
  absl::Duration resume_timeout = absl::Minutes(2);
};

absl::StatusOr<v1::GenerateRequest> RequestFrom(const Options& o) {
  v1::GenerateRequest request;
  request.set_prompt(o.prompt == "-" ? std::string(std::istreambuf_iterator(std::cin), {})
                                     : o.prompt);
  if (!IsValidUtf8(request.prompt())) return Invalid("the prompt is not valid UTF-8");
  request.set_max_tokens(o.max_tokens);
  // Asking for a seed or a filter is asking to sample.
  if (o.temperature || !(o.seed || o.top_k || o.top_p || o.min_p)) {
    request.set_temperature(o.temperature.value_or(0));
  }
  if (o.top_p) request.set_top_p(*o.top_p);
  if (o.min_p) request.set_min_p(*o.min_p);
  if (o.repetition_penalty) request.set_repetition_penalty(*o.repetition_penalty);
  if (o.top_k) request.set_top_k(*o.top_k);
  if (o.logprobs) request.set_logprobs(*o.logprobs);
  if (o.seed) request.set_seed(*o.seed);
  request.mutable_stop()->Assign(o.stops.begin(), o.stops.end());
  request.set_cache_salt(o.cache_salt);
  request.set_ignore_eos(o.ignore_eos);
  return request;
}

absl::Status Generate(Options& options) {
  ASSIGN_OR_RETURN(const v1::GenerateRequest request, RequestFrom(options));
  RETURN_IF_ERROR(options.client.Open());
  v1::GenerateResponse whole;
  const absl::Status status = StreamAndResume(options.client, request, options.resume_timeout,
                                              [&](const v1::GenerateResponse& response) {
                                                MergeResponse(response, whole);
                                                if (options.json) return;
                                                for (const v1::Choice& choice : response.choices())
                                                  std::cout << choice.text() << std::flush;
                                              });
  if (!options.json && !whole.choices().empty()) std::cout << '\n' << std::flush;
  RETURN_IF_ERROR(status);
  if (options.json) {
    std::cout << ToJsonLine(whole) << std::flush;
    return absl::OkStatus();
  }
  const v1::Usage& usage = whole.usage();
  const std::string inexact =
      usage.inexact_tokens() > 0 ? absl::StrCat(", ", usage.inexact_tokens(), " inexact") : "";
  std::cerr << "[" << usage.prompt_tokens() << " prompt tokens (" << usage.cached_tokens()
            << " cached" << inexact << "), " << usage.completion_tokens() << " generated]\n";
  return absl::OkStatus();
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto o = std::make_shared<Options>();
  flags.Add("PROMPT", &o->prompt, "The text to continue, or - to read it from standard input");
  flags.Section("Request");
  o->client.AddFlags(flags);
  flags.AddTimeout("--resume-timeout", &o->resume_timeout, absl::ZeroDuration(),
                   "How long to look for a server that can go on with a broken stream");
  flags.Add("--max-tokens", &o->max_tokens, 1, 1 << 24, "The most tokens to generate");
  flags.Add("--stop", &o->stops, "End before this text; may be repeated");
  flags.Add("--ignore-eos", &o->ignore_eos, "Go on past the end-of-sequence token");
  flags.Add("--cache-salt", &o->cache_salt,
            "Share cached prompts only with requests that have this salt");
  flags.Add("--json", &o->json, "Print the whole response, with token ids and usage, as JSON");
  flags.Add("--logprobs", &o->logprobs, "With --json, also list this many of the likeliest tokens");
  flags.Section("Sampling (greedy unless a temperature, seed or filter is given)");
  flags.Add("--temperature", &o->temperature, "0 is greedy; 1 is the model's own distribution");
  flags.Add("--seed", &o->seed, "The same seed gives the same tokens");
  flags.Add("--top-k", &o->top_k, "Keep this many of the likeliest tokens");
  flags.Add("--top-p", &o->top_p, "Keep the likeliest tokens, up to this much probability");
  flags.Add("--min-p", &o->min_p, "Keep tokens at least this likely, relative to the likeliest");
  flags.Add("--repetition-penalty", &o->repetition_penalty,
            "Above 1 discourages tokens seen before");
  return [o] { return Generate(*o); };
}

}  // namespace

const Command kGenerate{"generate", "Stream a completion from a server",
                        R"(shardwell generate "The capital of France is" --max-tokens 16)", Define};

}  // namespace shardwell
