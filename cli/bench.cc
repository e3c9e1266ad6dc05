#include <algorithm>
#include <atomic>
#include <chrono>
#include <iostream>
#include <memory>
#include <numeric>
#include <random>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/json.h"
#include "base/mix.h"
#include "base/status.h"
#include "base/types.h"
#include "cli/client.h"
#include "cli/command.h"

namespace shardwell {
namespace {

using Clock = std::chrono::steady_clock;

struct Options {
  Client client;
  int concurrency = 1;
  int prompts = 0;
  int input_length = 128;
  int output_length = 128;
  std::optional<float> temperature;
  std::optional<int64_t> seed;
  bool json = false;
};

// Of one stream's requests, or of all.
struct Measurements {
  // In milliseconds.
  std::vector<double> first_token;
  std::vector<double> per_token;  // Each request's mean, after its first message.
  std::vector<double> between_messages;
  int64_t input_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;

  void Add(const Measurements& other) {
    for (const auto list :
         {&Measurements::first_token, &Measurements::per_token, &Measurements::between_messages}) {
      (this->*list).insert((this->*list).end(), (other.*list).begin(), (other.*list).end());
    }
    input_tokens += other.input_tokens;
    cached_tokens += other.cached_tokens;
    output_tokens += other.output_tokens;
  }
};

double Milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

v1::GenerateRequest RandomRequest(const Options& o, int vocab, uint64_t key) {
  v1::GenerateRequest request;
  for (int i = 0; i < o.input_length; ++i) {
    request.add_prompt_token_ids(static_cast<int64_t>(Mix(key, i) % vocab));
  }
  request.set_max_tokens(o.output_length);
  request.set_ignore_eos(true);
  request.set_temperature(o.temperature.value_or(0));
  request.set_seed(static_cast<int64_t>(key >> 1));
  return request;
}

absl::Status Time(Client& client, const v1::GenerateRequest& request, Measurements& out) {
  grpc::ClientContext context;
  client.Sign(context);
  const Clock::time_point start = Clock::now();
  const auto stream = client.stub().GenerateStream(&context, request);
  Clock::time_point first;
  Clock::time_point last;
  int first_tokens = 0;
  v1::Usage usage;
  for (v1::GenerateResponse response; stream->Read(&response);) {
    if (response.has_usage()) usage = response.usage();
    if (response.choices().empty() || response.choices(0).token_ids().empty()) continue;
    const Clock::time_point now = Clock::now();
    if (first_tokens == 0) {
      first = now;
      first_tokens = response.choices(0).token_ids_size();
    } else {
      out.between_messages.push_back(Milliseconds(now - last));
    }
    last = now;
  }
  RETURN_IF_ERROR(client.Explain(stream->Finish()));
  out.first_token.push_back(Milliseconds(first - start));
  if (const int later = usage.completion_tokens() - first_tokens; later > 0) {
    out.per_token.push_back(Milliseconds(last - first) / later);
  }
  out.input_tokens += usage.prompt_tokens();
  out.cached_tokens += usage.cached_tokens();
  out.output_tokens += usage.completion_tokens();
  return absl::OkStatus();
}

// Null if there are none. A percentile is the least value with that share at or below it.
Json Spread(std::vector<double> values) {
  if (values.empty()) return nullptr;
  std::ranges::sort(values);
  const auto percentile = [&](size_t p) {
    return values[CeilDiv<size_t>(values.size() * p, 100) - 1];
  };
  return {{"mean", std::reduce(values.begin(), values.end()) / static_cast<double>(values.size())},
          {"median", percentile(50)},
          {"p99", percentile(99)}};
}

void Print(const Options& o, const Measurements& all, double seconds) {
  const double input_rate = static_cast<double>(all.input_tokens) / seconds;
  const double output_rate = static_cast<double>(all.output_tokens) / seconds;
  const Json report = {{"requests", all.first_token.size()},
                       {"max_concurrency", o.concurrency},
                       {"seconds", seconds},
                       {"input_tokens", all.input_tokens},
                       {"cached_tokens", all.cached_tokens},
                       {"output_tokens", all.output_tokens},
                       {"input_tokens_per_second", input_rate},
                       {"output_tokens_per_second", output_rate},
                       {"ttft_ms", Spread(all.first_token)},
                       {"tpot_ms", Spread(all.per_token)},
                       {"itl_ms", Spread(all.between_messages)}};
  if (o.json) return void(std::cout << DumpJson(report) << '\n');
  absl::PrintF("%d requests, %d at a time, in %.2f s\n", all.first_token.size(), o.concurrency,
               seconds);
  absl::PrintF("input:  %d tokens (%d cached), %.1f a second\n", all.input_tokens,
               all.cached_tokens, input_rate);
  absl::PrintF("output: %d tokens, %.1f a second\n", all.output_tokens, output_rate);
  absl::PrintF("%-24s %10s %10s %10s\n", "milliseconds", "mean", "median", "p99");
  for (const auto& [key, name] : {std::pair("ttft_ms", "to the first token"),
                                  {"tpot_ms", "per token after that"},
                                  {"itl_ms", "between messages"}}) {
    const Json& spread = report[key];
    if (spread.is_null()) continue;
    absl::PrintF("%-24s %10.2f %10.2f %10.2f\n", name, spread["mean"].get<double>(),
                 spread["median"].get<double>(), spread["p99"].get<double>());
  }
}

absl::Status Bench(Options& o) {
  RETURN_IF_ERROR(o.client.Open());
  ASSIGN_OR_RETURN(const v1::ModelInfo model, o.client.GetModelInfo());
  const int prompts = o.prompts > 0 ? o.prompts : 4 * o.concurrency;
  o.concurrency = std::min(o.concurrency, prompts);
  const uint64_t seed = o.seed ? *o.seed : std::random_device()();

  std::vector<Measurements> measured(o.concurrency);
  std::vector<absl::Status> statuses(o.concurrency);
  std::atomic<int> next = 0;
  const auto send_requests = [&](int stream) {
    for (int i = 0; statuses[stream].ok() && (i = next++) < prompts;) {
      statuses[stream] =
          Time(o.client, RandomRequest(o, model.vocab_size(), Mix(seed, i)), measured[stream]);
    }
    next = prompts;  // After an error, the others stop too.
  };
  const Clock::time_point start = Clock::now();
  std::vector<std::jthread> threads(o.concurrency);
  for (int i = 0; i < o.concurrency; ++i) threads[i] = std::jthread(send_requests, i);
  threads.clear();
  const double seconds = Milliseconds(Clock::now() - start) / 1000;

  Measurements all;
  for (int i = 0; i < o.concurrency; ++i) {
    RETURN_IF_ERROR(statuses[i]);
    all.Add(measured[i]);
  }
  Print(o, all, seconds);
  return absl::OkStatus();
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto o = std::make_shared<Options>();
  o->client.AddFlags(flags);
  flags.Add("--json", &o->json, "Print the figures as JSON");
  flags.Section("Load (each stream sends its next request when its last has ended)");
  flags.Add("--max-concurrency", &o->concurrency, 1, 4096, "Streams");
  flags.Add("--num-prompts", &o->prompts, 1, 10'000'000,
            "Requests in all; four a stream by default");
  flags.Add("--random-input-len", &o->input_length, 1, 1 << 21, "Random token ids in each prompt");
  flags.Add("--random-output-len", &o->output_length, 1, 1 << 24,
            "Tokens generated for each, past any EOS");
  flags.Add("--temperature", &o->temperature, "0, which is greedy, by default");
  flags.Add("--seed", &o->seed,
            "Repeats the prompts of an earlier run; by default no cache has seen them");
  return [o] { return Bench(*o); };
}

}  // namespace

const Command kBench{"bench", "Load a server with a fixed number of streams, and time it",
                     "shardwell bench --max-concurrency 8 --random-input-len 1024", Define};

}  // namespace shardwell
