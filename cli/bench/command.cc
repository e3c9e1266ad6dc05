// The `bench` command. Its flags follow `vllm bench serve`, and docs/bench.md describes them.
#include "cli/command.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <iostream>
#include <memory>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/status.h"
#include "cli/bench/grpc_target.h"
#include "cli/bench/http_target.h"
#include "cli/bench/load.h"
#include "cli/client.h"
#include "cli/terminal.h"

namespace shardwell {
namespace bench {
namespace {

constexpr int kMaxConcurrency = 4096;
constexpr int kMaxPrompts = 10'000'000;
constexpr int kMaxInputLength = 1 << 21;
constexpr size_t kMaxPercentiles = 16;
// The default for --num-prompts when there is a rate and no --max-concurrency.
constexpr int kDefaultPromptsWithRate = 100;
// The HTTP API does not report the vocabulary's size, but every real model's is larger than this.
constexpr int kSafeVocabSize = 10'000;

struct Options {
  Client client;
  HttpOptions http{.timeout = absl::Hours(6)};
  bool backend_given = false;

  Workload workload;
  std::optional<float> temperature;
  std::optional<int64_t> seed;
  std::optional<int64_t> prefix_seed;

  int concurrency = 0;
  int prompts = 0;
  int warmups = 0;
  std::optional<float> rate;
  std::optional<float> burstiness;

  bool json = false;
  bool quiet = false;
  bool save_result = false;
  std::string result_path;
  std::string percentiles = "99";
};

absl::StatusOr<std::vector<double>> ParsePercentiles(const std::string& list) {
  std::vector<double> percentiles;
  for (const std::string_view word : absl::StrSplit(list, ',')) {
    double& percent = percentiles.emplace_back();
    if (!absl::SimpleAtod(word, &percent) || !(percent >= 0 && percent <= 100) ||
        percentiles.size() > kMaxPercentiles) {
      return Invalid("--metric-percentiles ", list, " must be up to ", kMaxPercentiles,
                     " numbers from 0 to 100, like 50,90,99.9");
    }
  }
  return percentiles;
}

// Checks the flags that shape the load, and fills in their defaults.
absl::StatusOr<Load> BuildLoad(const Options& options) {
  Load load{.burstiness = options.burstiness.value_or(1),
            .progress_label = options.quiet ? "" : "bench"};
  if (options.rate && !(*options.rate >= 0.001F))
    return Invalid("--request-rate must be at least 0.001, or inf");
  if (!(load.burstiness >= 0.05 && load.burstiness <= 1000))
    return Invalid("--burstiness must be from 0.05 to 1000");
  if (options.rate && std::isfinite(*options.rate)) load.rate = *options.rate;
  if (options.burstiness && !options.rate) return Invalid("--burstiness needs --request-rate");
  const bool capped = options.concurrency > 0 || !options.rate;
  const int cap = capped ? std::max(options.concurrency, 1) : kMaxConcurrency;
  const int default_prompts = capped ? 4 * cap : kDefaultPromptsWithRate;
  load.conversations = options.prompts > 0 ? options.prompts : default_prompts;
  load.max_concurrency = std::min(cap, load.conversations);
  return load;
}

// Checks the workload and the endpoint, and fills in their defaults. The vocabulary's size may stay
// 0, to be taken from the server.
absl::Status CompleteWorkload(Options& options) {
  Workload& workload = options.workload;
  std::string& endpoint = options.http.endpoint;
  if (endpoint.empty()) endpoint = workload.turns > 1 ? "/v1/chat/completions" : "/v1/completions";
  if (!endpoint.starts_with('/') || !endpoint.ends_with("/completions"))
    return Invalid("--endpoint ", endpoint,
                   " is unknown; use /v1/completions or /v1/chat/completions");
  workload.chat = endpoint.ends_with("/chat/completions");
  if (workload.turns > 1 && !workload.chat)
    return Invalid("--num-turns needs --endpoint /v1/chat/completions");
  const int64_t history =
      int64_t{workload.turns - 1} * (workload.input_length + workload.output_length);
  if (workload.prefix_length + history + workload.input_length > kMaxContextTokens)
    return Invalid("the last turn's prompt would have over ", kMaxContextTokens, " tokens");
  workload.temperature = options.temperature.value_or(0);
  workload.seed = options.seed ? *options.seed : std::random_device()();
  workload.prefix_seed = options.prefix_seed ? *options.prefix_seed : workload.seed;
  return absl::OkStatus();
}

// Returns an HTTP target if --base-url is given, and otherwise a gRPC one.
absl::StatusOr<Target> OpenTarget(Options& options) {
  RETURN_IF_ERROR(options.client.Open());
  if (options.http.base_url.empty()) {
    if (options.backend_given || !options.http.model.empty() || !options.http.extra_body.empty())
      return Invalid("--backend, --model and --extra-body are for HTTP; give --base-url too");
    return OpenGrpcTarget(options.client, options.http.timeout);
  }
  if (options.client.tls() && !options.http.base_url.starts_with("https://"))
    return Invalid("--tls and the --ssl flags need a --base-url that begins with https://");
  options.http.api_key = options.client.api_key();
  options.http.tls = options.client.tls_files();
  return OpenHttpTarget(options.http);
}

// Opens the result file for writing, with extra `flags` for open(). Without O_TRUNC, an earlier
// result stays intact.
absl::StatusOr<UniqueFd> OpenResult(const std::string& path, int flags) {
  UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666));
  if (fd.get() < 0) return absl::ErrnoToStatus(errno, "--result-filename " + path);
  return fd;
}

// Returns OK if no request failed, or else the first failure with the number of failures.
absl::Status FailureStatus(const Measurements& measured) {
  return Annotate(measured.first_failure,
                  absl::StrCat(measured.failed, " of ", measured.failed + measured.completed,
                               " requests failed; the first"));
}

// Sends the --num-warmups requests. Their prompts differ from those of the timed run, but share its
// prefix.
absl::Status WarmUp(const Options& options, const Target& target, const Load& load) {
  Workload workload = options.workload;
  workload.turns = 1;
  const Load warmup{.first_conversation = kMaxPrompts,
                    .conversations = options.warmups,
                    .max_concurrency = load.max_concurrency,
                    .progress_label = options.quiet ? "" : "warm-up"};
  return Annotate(FailureStatus(Run(target, workload, warmup)), "warm-up");
}

// Prints the summary, and writes it to the result file if there is one.
absl::Status Report(const Options& options, const Json& summary,
                    std::span<const double> percentiles) {
  const std::string line = JsonLine(summary);
  std::cout << (options.json ? line : FormatTable(summary, percentiles)) << std::flush;
  if (options.result_path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const UniqueFd file, OpenResult(options.result_path, O_TRUNC));
  return WriteAll(file.get(), line, options.result_path);
}

absl::Status Bench(Options& options) {
  ASSIGN_OR_RETURN(const std::vector<double> percentiles, ParsePercentiles(options.percentiles));
  ASSIGN_OR_RETURN(const Load load, BuildLoad(options));
  RETURN_IF_ERROR(CompleteWorkload(options));
  if (options.save_result && options.result_path.empty())
    return Invalid("--save-result needs --result-filename");
  // Find out before the run whether the file can be written.
  if (!options.result_path.empty())
    RETURN_IF_ERROR(OpenResult(options.result_path, /*flags=*/0).status());
  ASSIGN_OR_RETURN(const Target target, OpenTarget(options));
  if (options.workload.vocab_size == 0)
    options.workload.vocab_size = target.vocab_size > 0 ? target.vocab_size : kSafeVocabSize;
  if (options.warmups > 0) RETURN_IF_ERROR(WarmUp(options, target, load));

  Measurements measured = Run(target, options.workload, load);
  absl::Status failures = FailureStatus(measured);
  if (measured.completed == 0) return failures;
  if (measured.without_usage > 0) {
    std::cerr << "bench: " << measured.without_usage
              << " answers had no usage, so their tokens are estimates\n";
  }
  JsonObject summary = Summarize(std::move(measured), percentiles);
  summary.insert({{"model_id", target.model},
                  {"num_prompts", load.conversations},
                  {"num_turns", options.workload.turns},
                  {"max_concurrency", load.max_concurrency},
                  {"request_rate", load.rate ? Json(*load.rate) : Json("inf")},
                  {"burstiness", load.burstiness},
                  {"seed", static_cast<int64_t>(options.workload.seed)}});
  RETURN_IF_ERROR(Report(options, summary, percentiles));
  return failures;
}

void AddTargetFlags(Flags& flags, Options& options) {
  options.client.AddFlags(flags);
  flags.Add("--endpoint", &options.http.endpoint,
            "/v1/completions, for token ids, or /v1/chat/completions, which --num-turns implies. "
            "It picks the kind of request over gRPC too");
  flags.AddTimeout("--request-timeout", &options.http.timeout, absl::Seconds(1),
                   "A request that takes longer has failed");
  flags.Section("Any OpenAI-compatible server, in place of --server");
  flags.Add("--base-url", &options.http.base_url,
            "The server's URL, such as http://127.0.0.1:8000");
  flags.Add("--model", &options.http.model,
            "The model to ask for; by default the first that the server lists");
  flags.Add("--extra-body", &options.http.extra_body,
            "A JSON object to merge into each request; null removes a field");
  flags.AddIgnored("--backend", {"vllm", "openai", "openai-chat"},
                   [&options] { options.backend_given = true; });
}

void AddWorkloadFlags(Flags& flags, Options& options) {
  Workload& workload = options.workload;
  flags.Section("Requests");
  flags.Add("--random-input-len", &workload.input_length, 1, kMaxInputLength,
            "Random token ids in each prompt, or words in each message of a chat");
  flags.Add("--random-output-len", &workload.output_length, 1, kMaxContextTokens,
            "Tokens to generate for each request, ignoring EOS");
  flags.Add("--random-prefix-len", &workload.prefix_length, 0, kMaxInputLength,
            "The length of a prefix that all prompts share; in a chat, the system prompt");
  flags.Add("--num-turns", &workload.turns, 1, 1024,
            "Makes each prompt a chat of this many requests, each with the replies so far");
  flags.Add("--vocab-size", &workload.vocab_size, 1, 1 << 24,
            "Token ids are below this; by default the model's over gRPC, and 10000 over HTTP");
  flags.Add("--temperature", &options.temperature, "0, which is greedy, by default");
  flags.Add("--seed", &options.seed,
            "Repeats the prompts of an earlier run; by default they are new, so no cache has them");
  flags.Add("--prefix-seed", &options.prefix_seed, "Repeats only the prefix; by default --seed");
  flags.AddIgnored("--dataset-name", {"random"}, [] {});
  flags.AddIgnored("--ignore-eos", {}, [] {});
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  AddTargetFlags(flags, *options);
  AddWorkloadFlags(flags, *options);
  flags.Section(
      "Load (without a rate, each stream sends its next request when its last has ended)");
  flags.Add("--max-concurrency", &options->concurrency, 1, kMaxConcurrency,
            "The most requests at once; by default 1, or with a rate as many as are needed");
  flags.Add("--request-rate", &options->rate, "Prompts that arrive in a second, at random; or inf");
  flags.Add("--burstiness", &options->burstiness,
            "1, the default, is a Poisson process; less is burstier, and more is steadier");
  flags.Add("--num-prompts", &options->prompts, 1, kMaxPrompts,
            "Prompts in all; by default four a stream, or 100 with only a rate");
  flags.Add("--num-warmups", &options->warmups, 0, kMaxPrompts,
            "Requests before the run, not timed");
  flags.Section("Output");
  flags.Add("--json", &options->json, "Print the results as JSON");
  flags.Add("--result-filename", &options->result_path, "Write that JSON to this file");
  flags.Add("--metric-percentiles", &options->percentiles,
            "The percentiles to report, like 50,90,99.9");
  flags.Add("--disable-tqdm", &options->quiet, "Show no progress");
  flags.AddIgnored("--save-result", {}, [options] { options->save_result = true; });
  return [options] { return Bench(*options); };
}

}  // namespace
}  // namespace bench

const Command kBench{"bench", "Load this or any OpenAI-compatible server, and time it",
                     "shardwell bench --max-concurrency 8 --random-input-len 1024", bench::Define};

}  // namespace shardwell
