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

namespace shardwell {
namespace bench {
namespace {

constexpr int kMaxConcurrency = 4096;
constexpr int kMaxPrompts = 10'000'000;
constexpr int kMaxInputLength = 1 << 21;
constexpr size_t kMaxPercentiles = 16;
constexpr int kArrivals = 100;  // With a rate and no cap, unless --num-prompts says.
// HTTP does not tell a vocabulary's size, but every real model's is larger than this.
constexpr int kSafeVocabSize = 10'000;

struct Options {
  Client client;
  HttpOptions http{.timeout = absl::Hours(6)};
  bool names_backend = false;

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

absl::StatusOr<Load> LoadOf(const Options& o) {
  Load load{.burstiness = o.burstiness.value_or(1), .progress_label = o.quiet ? "" : "bench"};
  if (o.rate && !(*o.rate >= 0.001F))
    return Invalid("--request-rate must be at least 0.001, or inf");
  if (!(load.burstiness >= 0.05 && load.burstiness <= 1000))
    return Invalid("--burstiness must be from 0.05 to 1000");
  if (o.rate && std::isfinite(*o.rate)) load.rate = *o.rate;
  if (o.burstiness && !o.rate) return Invalid("--burstiness needs --request-rate");
  const bool capped = o.concurrency > 0 || !o.rate;
  const int cap = capped ? std::max(o.concurrency, 1) : kMaxConcurrency;
  const int usual_prompts = capped ? 4 * cap : kArrivals;
  load.conversations = o.prompts > 0 ? o.prompts : usual_prompts;
  load.max_concurrency = std::min(cap, load.conversations);
  return load;
}

// Settles the endpoint too. The vocabulary may be left to the server.
absl::Status CompleteWorkload(Options& o) {
  Workload& w = o.workload;
  std::string& endpoint = o.http.endpoint;
  if (endpoint.empty()) endpoint = w.turns > 1 ? "/v1/chat/completions" : "/v1/completions";
  if (!endpoint.starts_with('/') || !endpoint.ends_with("/completions"))
    return Invalid("--endpoint ", endpoint,
                   " is unknown; use /v1/completions or /v1/chat/completions");
  w.chat = endpoint.ends_with("/chat/completions");
  if (w.turns > 1 && !w.chat) return Invalid("--num-turns needs --endpoint /v1/chat/completions");
  const int64_t history = int64_t{w.turns - 1} * (w.input_length + w.output_length);
  if (w.prefix_length + history + w.input_length > kMaxContextTokens)
    return Invalid("the last turn's prompt would have over ", kMaxContextTokens, " tokens");
  w.temperature = o.temperature.value_or(0);
  w.seed = o.seed ? *o.seed : std::random_device()();
  w.prefix_seed = o.prefix_seed ? *o.prefix_seed : w.seed;
  return absl::OkStatus();
}

absl::StatusOr<Target> OpenTarget(Options& o) {
  RETURN_IF_ERROR(o.client.Open());
  if (o.http.base_url.empty()) {
    if (o.names_backend || !o.http.model.empty() || !o.http.extra_body.empty())
      return Invalid("--backend, --model and --extra-body are for HTTP; give --base-url too");
    return OpenGrpcTarget(o.client, o.http.timeout);
  }
  if (o.client.tls() && !o.http.base_url.starts_with("https://"))
    return Invalid("--tls and the --ssl flags need a --base-url that begins with https://");
  o.http.api_key = o.client.api_key();
  o.http.tls = o.client.tls_files();
  return OpenHttpTarget(o.http);
}

// Without `flags` such as O_TRUNC, this leaves an earlier result as it is.
absl::StatusOr<UniqueFd> OpenResult(const std::string& path, int flags) {
  UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666));
  if (fd.get() < 0) return absl::ErrnoToStatus(errno, "--result-filename " + path);
  return fd;
}

absl::Status Failures(const Measurements& measured) {
  return Annotate(measured.first_failure,
                  absl::StrCat(measured.failed, " of ", measured.failed + measured.completed,
                               " requests failed; the first"));
}

// The prompts are not the run's, but have its prefix.
absl::Status WarmUp(const Options& o, const Target& target, const Load& load) {
  Workload workload = o.workload;
  workload.turns = 1;
  const Load warmup{.first_conversation = kMaxPrompts,
                    .conversations = o.warmups,
                    .max_concurrency = load.max_concurrency,
                    .progress_label = o.quiet ? "" : "warm-up"};
  return Annotate(Failures(Run(target, workload, warmup)), "warm-up");
}

absl::Status Report(const Options& o, const Json& figures, std::span<const double> percentiles) {
  const std::string line = DumpJson(figures) + "\n";
  std::cout << (o.json ? line : Table(figures, percentiles)) << std::flush;
  if (o.result_path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const UniqueFd file, OpenResult(o.result_path, O_TRUNC));
  return WriteAll(file.get(), line, o.result_path);
}

absl::Status Bench(Options& o) {
  ASSIGN_OR_RETURN(const std::vector<double> percentiles, ParsePercentiles(o.percentiles));
  ASSIGN_OR_RETURN(const Load load, LoadOf(o));
  RETURN_IF_ERROR(CompleteWorkload(o));
  if (o.save_result && o.result_path.empty())
    return Invalid("--save-result needs --result-filename");
  if (!o.result_path.empty()) RETURN_IF_ERROR(OpenResult(o.result_path, 0).status());
  ASSIGN_OR_RETURN(const Target target, OpenTarget(o));
  if (o.workload.vocab_size == 0)
    o.workload.vocab_size = target.vocab_size > 0 ? target.vocab_size : kSafeVocabSize;
  if (o.warmups > 0) RETURN_IF_ERROR(WarmUp(o, target, load));

  Measurements measured = Run(target, o.workload, load);
  absl::Status failures = Failures(measured);
  if (measured.completed == 0) return failures;
  if (measured.without_usage > 0) {
    std::cerr << "bench: " << measured.without_usage
              << " answers had no usage, so their tokens are estimates\n";
  }
  JsonObject figures = Figures(std::move(measured), percentiles);
  figures.insert({{"model_id", target.model},
                  {"num_prompts", load.conversations},
                  {"num_turns", o.workload.turns},
                  {"max_concurrency", load.max_concurrency},
                  {"request_rate", load.rate ? Json(*load.rate) : Json("inf")},
                  {"burstiness", load.burstiness},
                  {"seed", static_cast<int64_t>(o.workload.seed)}});
  RETURN_IF_ERROR(Report(o, figures, percentiles));
  return failures;
}

void AddTargetFlags(Flags& flags, Options& o) {
  o.client.AddFlags(flags);
  flags.Add("--endpoint", &o.http.endpoint,
            "/v1/completions, for token ids, or /v1/chat/completions, which --num-turns implies. "
            "It picks the kind of request over gRPC too");
  flags.AddTimeout("--request-timeout", &o.http.timeout, absl::Seconds(1),
                   "A request that takes longer has failed");
  flags.Section("Any OpenAI-compatible server, in place of --server");
  flags.Add("--base-url", &o.http.base_url, "Such as http://127.0.0.1:8000");
  flags.Add("--model", &o.http.model, "By default the first that the server lists");
  flags.Add("--extra-body", &o.http.extra_body,
            "JSON that is laid over each request; null takes a field out");
  flags.AddInert("--backend", {"vllm", "openai", "openai-chat"}, [&o] { o.names_backend = true; });
}

void AddWorkloadFlags(Flags& flags, Options& o) {
  Workload& w = o.workload;
  flags.Section("Requests");
  flags.Add("--random-input-len", &w.input_length, 1, kMaxInputLength,
            "Random token ids in each prompt, or words in each message of a chat");
  flags.Add("--random-output-len", &w.output_length, 1, kMaxContextTokens,
            "Tokens generated for each, past any EOS");
  flags.Add("--random-prefix-len", &w.prefix_length, 0, kMaxInputLength,
            "More of them, the same before every prompt; in a chat, the system prompt");
  flags.Add("--num-turns", &w.turns, 1, 1024,
            "Makes each prompt a chat of this many requests, each with the replies so far");
  flags.Add("--vocab-size", &w.vocab_size, 1, 1 << 24,
            "Token ids are below this; by default the model's over gRPC, and 10000 over HTTP");
  flags.Add("--temperature", &o.temperature, "0, which is greedy, by default");
  flags.Add("--seed", &o.seed,
            "Repeats the prompts of an earlier run; by default no cache has seen them");
  flags.Add("--prefix-seed", &o.prefix_seed, "Repeats only the prefix; by default --seed");
  flags.AddInert("--dataset-name", {"random"}, [] {});
  flags.AddInert("--ignore-eos", {}, [] {});
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto o = std::make_shared<Options>();
  AddTargetFlags(flags, *o);
  AddWorkloadFlags(flags, *o);
  flags.Section(
      "Load (without a rate, each stream sends its next request when its last has ended)");
  flags.Add("--max-concurrency", &o->concurrency, 1, kMaxConcurrency,
            "Streams; by default 1, or with a rate as many as it takes");
  flags.Add("--request-rate", &o->rate, "Prompts that arrive in a second, at random; or inf");
  flags.Add("--burstiness", &o->burstiness,
            "1, the default, is a Poisson process; less is burstier, and more is steadier");
  flags.Add("--num-prompts", &o->prompts, 1, kMaxPrompts,
            "Prompts in all; by default four a stream, or 100 with only a rate");
  flags.Add("--num-warmups", &o->warmups, 0, kMaxPrompts, "Requests before the run, not timed");
  flags.Section("Output");
  flags.Add("--json", &o->json, "Print the figures as JSON");
  flags.Add("--result-filename", &o->result_path, "Write that JSON to this file");
  flags.Add("--metric-percentiles", &o->percentiles, "Those to report, like 50,90,99.9");
  flags.Add("--disable-tqdm", &o->quiet, "Show no progress");
  flags.AddInert("--save-result", {}, [o] { o->save_result = true; });
  return [o] { return Bench(*o); };
}

}  // namespace
}  // namespace bench

const Command kBench{"bench", "Load this or any OpenAI-compatible server, and time it",
                     "shardwell bench --max-concurrency 8 --random-input-len 1024", bench::Define};

}  // namespace shardwell
