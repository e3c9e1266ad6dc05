// The `generate` command, which streams one completion from a server to stdout.
#include <iostream>
#include <iterator>
#include <memory>

#include "base/status.h"
#include "base/utf8.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/resuming_stream.h"
#include "cli/terminal.h"
#include "coordinator/api/compact_response.h"

namespace shardwell {
namespace {

struct Options {
  Client client;
  std::string prompt;
  std::string model;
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

// Builds the request from the flags. A prompt of "-" is read from stdin.
absl::StatusOr<v1::GenerateRequest> BuildRequest(const Options& options) {
  v1::GenerateRequest request;
  request.set_prompt(options.prompt == "-" ? std::string(std::istreambuf_iterator(std::cin), {})
                                           : options.prompt);
  if (!IsValidUtf8(request.prompt())) return Invalid("the prompt is not valid UTF-8");
  request.set_model(options.model);
  request.set_max_tokens(options.max_tokens);
  // The default is greedy. But a seed or a filter implies sampling, so with one of those the
  // temperature is left to the server.
  if (options.temperature || !(options.seed || options.top_k || options.top_p || options.min_p)) {
    request.set_temperature(options.temperature.value_or(0));
  }
  if (options.top_p) request.set_top_p(*options.top_p);
  if (options.min_p) request.set_min_p(*options.min_p);
  if (options.repetition_penalty) request.set_repetition_penalty(*options.repetition_penalty);
  if (options.top_k) request.set_top_k(*options.top_k);
  if (options.logprobs) request.set_logprobs(*options.logprobs);
  if (options.seed) request.set_seed(*options.seed);
  request.mutable_stop()->Assign(options.stops.begin(), options.stops.end());
  request.set_cache_salt(options.cache_salt);
  request.set_ignore_eos(options.ignore_eos);
  return request;
}

absl::Status Generate(Options& options) {
  ASSIGN_OR_RETURN(const v1::GenerateRequest request, BuildRequest(options));
  RETURN_IF_ERROR(options.client.Open());
  v1::GenerateResponse merged;
  const auto receive = [&](const v1::GenerateResponse& response) {
    MergeResponse(response, merged);
    if (options.json) return;
    for (const v1::Choice& choice : response.choices())
      std::cout << ModelTextForStdout(choice.text()) << std::flush;
  };
  const absl::Status status =
      StreamAndResume(options.client, request, options.resume_timeout, receive);
  if (!options.json && !merged.choices().empty()) std::cout << '\n' << std::flush;
  RETURN_IF_ERROR(status);
  if (options.json) {
    std::cout << ToJsonLine(merged) << std::flush;
    return absl::OkStatus();
  }
  const v1::Usage& usage = merged.usage();
  const std::string inexact =
      usage.inexact_tokens() > 0 ? absl::StrCat(", ", usage.inexact_tokens(), " inexact") : "";
  std::cerr << "[" << usage.prompt_tokens() << " prompt tokens (" << usage.cached_tokens()
            << " cached" << inexact << "), " << usage.completion_tokens() << " generated]\n";
  return absl::OkStatus();
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Add("PROMPT", &options->prompt,
            "The text to continue, or - to read it from standard input");
  flags.Section("Request");
  options->client.AddFlags(flags);
  flags.AddTimeout("--resume-timeout", &options->resume_timeout, absl::ZeroDuration(),
                   "How long to look for a server that can continue a broken stream");
  flags.Add("--model", &options->model, "The name of a LoRA adapter to use");
  flags.Add("--max-tokens", &options->max_tokens, 1, 1 << 24, "The most tokens to generate");
  flags.Add("--stop", &options->stops, "End before this text; may be repeated");
  flags.Add("--ignore-eos", &options->ignore_eos, "Continue past the end-of-sequence token");
  flags.Add("--cache-salt", &options->cache_salt,
            "Share cached prompts only with requests that have this salt");
  flags.Add("--json", &options->json,
            "Print the whole response, with token ids and usage, as JSON");
  flags.Add("--logprobs", &options->logprobs,
            "With --json, also list this many of the likeliest tokens");
  flags.Section("Sampling (greedy unless a temperature, seed or filter is given)");
  flags.Add("--temperature", &options->temperature,
            "0 is greedy; 1 is the model's own distribution");
  flags.Add("--seed", &options->seed, "The same seed gives the same tokens");
  flags.Add("--top-k", &options->top_k, "Keep this many of the likeliest tokens");
  flags.Add("--top-p", &options->top_p, "Keep the likeliest tokens, up to this much probability");
  flags.Add("--min-p", &options->min_p,
            "Keep tokens at least this likely, relative to the likeliest");
  flags.Add("--repetition-penalty", &options->repetition_penalty,
            "Above 1 discourages tokens seen before");
  return [options] { return Generate(*options); };
}

}  // namespace

const Command kGenerate{"generate", "Stream a completion from a server",
                        R"(shardwell generate "The capital of France is" --max-tokens 16)", Define};

}  // namespace shardwell
