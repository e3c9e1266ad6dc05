// The `run-batch` command. Its flags follow `vllm run-batch`, and docs/batch.md describes them.
#include "cli/command.h"

#include <algorithm>
#include <memory>
#include <random>
#include <stop_token>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/host.h"
#include "base/log.h"
#include "base/status.h"
#include "cli/batch/sender.h"
#include "cli/launch/flag_names.h"
#include "cli/launch/settings.h"
#include "cli/serve.h"
#include "cli/server_flags.h"
#include "cli/stop_signal.h"

namespace shardwell {
namespace batch {
namespace {

// This is twice what a group runs at once by default on a GPU, so that its queue is never empty.
constexpr int kConcurrencyPerGroup = 512;
constexpr int kMaxConcurrency = 16384;

// The flags that mean something with --url. All others are for a server of this command's own.
constexpr std::string_view kClientFlags[] = {"--input-file",      "--output-file", "--url",
                                             "--max-concurrency", "--api-key",     "--log-format",
                                             "--recovery-timeout"};

struct Options {
  std::string input_path;
  std::string output_path;
  std::string url;
  int max_concurrency = 0;
  CoordinatorFlags server;
};

// Reads a command line that has --url, and so needs no model. Any other goes to `read_serve_line`.
std::vector<std::string> ReadWords(const Flags::Reader& read_serve_line, Flags& flags,
                                   std::span<const std::string> words) {
  std::vector<std::string> faults;
  const std::vector<Setting> settings = SettingsFromWords(words, FlagNames(flags), faults);
  const auto is_url = [](const Setting& setting) { return setting.flag.name == "--url"; };
  if (std::ranges::none_of(settings, is_url)) return read_serve_line(flags, words);
  for (const Setting& setting : settings) {
    const absl::Status status =
        std::ranges::count(kClientFlags, setting.flag.name) > 0
            ? flags.Set(setting.flag.name, setting.values[0])
            : Invalid(setting.spelling,
                      " is for a server that run-batch starts, and --url names "
                      "one that runs already; give only one of the two");
    if (!status.ok()) faults.emplace_back(status.message());
  }
  return faults;
}

absl::Status CheckFlags(const Options& options) {
  RETURN_IF_ERROR(options.url.empty() ? ApplyCoordinatorFlags(options.server)
                                      : OpenLog(options.server.log));
  if (options.input_path.empty() || options.output_path.empty())
    return Invalid("name the batch's file with -i, and the file for its results with -o");
  if (!options.server.options.access.ssl.empty())
    return Invalid("the --ssl flags are for `serve`; the server of run-batch has no other clients");
  if (options.url.empty() || options.url.starts_with("http://") ||
      options.url.starts_with("https://")) {
    return absl::OkStatus();
  }
  return Invalid("--url ", options.url, " must begin with http:// or https://");
}

SendOptions SendOptionsFor(const Options& options, Endpoint endpoint) {
  const CoordinatorOptions& server = options.server.options;
  const int per_group = std::max(kConcurrencyPerGroup, 2 * server.max_num_seqs);
  const int enough = std::min(per_group * server.data_parallel_size, kMaxConcurrency);
  return {.endpoint = std::move(endpoint),
          .max_concurrency = options.max_concurrency > 0 ? options.max_concurrency : enough,
          .outage_timeout = server.timeouts.recovery};
}

// Sends the batch to an endpoint, until it is done or is asked to stop.
using Send = std::function<absl::Status(Endpoint, const std::stop_token&)>;

absl::Status UseRunningServer(const Options& options, const Send& send) {
  const std::vector<std::string>& keys = options.server.options.access.api_keys;
  // OpenAI's clients take a base URL with the version in it.
  Endpoint endpoint{
      .url = std::string(absl::StripSuffix(absl::StripSuffix(options.url, "/"), "/v1")),
      .api_key = keys.empty() ? Environment("SHARDWELL_API_KEY") : keys.back()};
  const std::stop_source interrupted;
  OnStopSignal([source = interrupted]() mutable { source.request_stop(); });
  return send(std::move(endpoint), interrupted.get_token());
}

absl::Status UseOwnServer(const Options& options, const Send& send) {
  CoordinatorOptions server = options.server.options;
  // The key keeps the host's other users out.
  std::random_device random;
  const std::string key =
      absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random());
  server.access.api_keys.push_back(key);
  LogStandardStreams();
  return Serve(server, options.server.device, [&](int port, const std::stop_token& stop) {
    return send({"http://" + JoinHostPort(server.host, port), key, /*direct=*/true}, stop);
  });
}

absl::Status RecordBadLines(const Input& input, Output& output, Progress& progress) {
  for (const size_t index : output.Missing()) {
    const Entry& entry = input.entries()[index];
    if (entry.fault.ok()) continue;
    const Result result{.error_code = "invalid_line",
                        .error_message = std::string(entry.fault.message())};
    RETURN_IF_ERROR(output.Append(index, result));
    progress.AddFailure(entry.line, result.error_message);
  }
  return absl::OkStatus();
}

absl::Status RunBatch(const Options& options) {
  RETURN_IF_ERROR(CheckFlags(options));
  ASSIGN_OR_RETURN(const Input input, Input::Open(options.input_path));
  ASSIGN_OR_RETURN(Output output, Output::Open(options.output_path, input));
  const int64_t total = std::ssize(input.entries());
  const int64_t kept = total - std::ssize(output.Missing());
  LOG_IF(INFO, kept > 0) << "batch: keeping " << kept << " results of an earlier run; delete "
                         << options.output_path << " to start afresh";
  Progress progress(total, kept);
  RETURN_IF_ERROR(RecordBadLines(input, output, progress));

  const Send send = [&](Endpoint endpoint, const std::stop_token& stop) {
    return SendMissing(input, SendOptionsFor(options, std::move(endpoint)), stop, output, progress);
  };
  absl::Status sent;
  if (!output.Missing().empty())
    sent = options.url.empty() ? UseOwnServer(options, send) : UseRunningServer(options, send);
  if (!sent.ok() && !absl::IsAborted(sent)) return sent;
  progress.Finish();
  if (const size_t left = output.Missing().size(); left > 0) {
    return absl::AbortedError(absl::StrCat(sent.ok() ? "interrupted" : sent.message(), "; ", left,
                                           " of ", total,
                                           " requests are left, which the same command will run"));
  }
  RETURN_IF_ERROR(output.Finish());
  if (progress.failed() == 0) return absl::OkStatus();
  return absl::UnknownError(absl::StrCat(progress.failed(), " of ", total, " requests failed; ",
                                         options.output_path, " has each result or error"));
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Section("Batch");
  flags.Add("--input-file", &options->input_path,
            "Or -i: a file in OpenAI's batch format, with a request on each line");
  flags.Add("--output-file", &options->output_path,
            "Or -o: the file for the results; a run goes on from those that it has already");
  flags.Add("--url", &options->url,
            "A running server, such as http://127.0.0.1:8000, in place of MODEL and its flags");
  flags.Add("--max-concurrency", &options->max_concurrency, 1, kMaxConcurrency,
            "The most requests that are open at once; 512 for each group by default");

  CoordinatorOptions& server = options->server.options;
  server.local_workers = true;
  server.port = server.grpc_port = server.cluster_port = 0;
  server.disable_log_requests = true;
  AddCoordinatorFlags(flags, options->server);
  AddDeviceFlags(flags, options->server.device);
  flags.ReadWith(std::bind_front(ReadWords, flags.reader()));
  flags.HideAllBut({std::begin(kClientFlags), std::end(kClientFlags)});
  return [options] { return RunBatch(*options); };
}

}  // namespace
}  // namespace batch

const Command kRunBatch{
    "run-batch",
    "Run a file of requests in OpenAI's batch format; it takes the flags of `serve` too",
    "shardwell run-batch -i in.jsonl -o out.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct",
    batch::Define};

}  // namespace shardwell
