// The `chat` command: an interactive conversation with a server's model.
#include <editline/readline.h>
#include <unistd.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/escape.h"
#include "base/status.h"
#include "base/utf8.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/resuming_stream.h"
#include "cli/terminal.h"
#include "coordinator/api/compact_response.h"

namespace shardwell {
namespace {

constexpr char kHelp[] = R"(/retry        answer the last message again
/clear        start a new conversation
/system TEXT  set the system prompt, or with no text remove it
/quit         leave, as Ctrl-D does
End a line with \ to continue on the next. Ctrl-C stops an answer.
)";

struct Options {
  Client client;
  std::string model;
  std::string system;
  std::string quick;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<int64_t> seed;
  bool no_thinking = false;
};

// The SIGINT handler sets this while an answer is streamed.
std::atomic<bool> interrupted = false;

// One conversation. Every request sends all of its turns so far.
class Session {
 public:
  explicit Session(Options& options) : options_(options) {}

  // Sends a user's message and prints the answer. On an error, the message is not kept.
  absl::Status SendMessage(const std::string& text) {
    if (!IsValidUtf8(text)) return Invalid("the message is not valid UTF-8");
    turns_.push_back({.question = text});
    absl::Status status = StreamAnswer();
    if (!status.ok()) turns_.pop_back();
    return status;
  }

  // Handles messages until /quit or the end of input. An error ends the session only if it is not
  // interactive.
  absl::Status Run() {
    while (const std::optional<std::string> line = ReadMessage()) {
      const std::string_view trimmed = absl::StripAsciiWhitespace(*line);
      if (trimmed == "/quit" || trimmed == "/exit") break;
      const absl::Status status = HandleInput(trimmed, *line);
      if (status.ok()) continue;
      if (!interactive_) return status;
      std::cerr << "shardwell: " << EscapeControlCharacters(status.message()) << "\n";
    }
    return absl::OkStatus();
  }

 private:
  struct Turn {
    std::string question;
    std::string answer;
  };

  // Runs a slash command, or else sends `line` as a message. `trimmed` is `line` without
  // surrounding white space.
  absl::Status HandleInput(std::string_view trimmed, const std::string& line) {
    if (trimmed == "/retry")
      return turns_.empty() ? Invalid("there is no message yet") : StreamAnswer();
    if (trimmed == "/help") {
      std::cerr << kHelp;
    } else if (trimmed == "/clear") {
      turns_.clear();
    } else if (trimmed == "/system" || trimmed.starts_with("/system ")) {
      options_.system = absl::StripAsciiWhitespace(absl::StripPrefix(trimmed, "/system"));
    } else if (!trimmed.empty()) {
      return SendMessage(line);
    }
    return absl::OkStatus();
  }

  // Reads a line, with line editing if the session is interactive. Returns nullopt at the end of
  // input.
  std::optional<std::string> ReadLine(const char* prompt) const {
    if (!interactive_) {
      std::string line;
      if (!std::getline(std::cin, line)) return std::nullopt;
      return line;
    }
    const std::unique_ptr<char, void (*)(void*)> line(readline(prompt), std::free);
    if (line == nullptr) {
      std::cout << '\n';
      return std::nullopt;
    }
    if (*line != 0) add_history(line.get());
    return std::string(line.get());
  }

  // Reads a line, and joins the next to it for as long as it ends with a backslash.
  std::optional<std::string> ReadMessage() const {
    std::optional<std::string> message = ReadLine("> ");
    while (message && message->ends_with('\\')) {
      message->back() = '\n';
      *message += ReadLine("  ").value_or("");
    }
    return message;
  }

  // Returns the request for an answer to the last turn.
  v1::GenerateRequest BuildRequest() const {
    v1::GenerateRequest request;
    const auto add = [&request](const char* role, const std::string& content) {
      v1::ChatMessage& message = *request.mutable_chat()->add_messages();
      message.set_role(role);
      message.set_content(content);
    };
    if (!options_.system.empty()) add("system", ToValidUtf8(options_.system));
    for (const Turn& turn : turns_) {
      add("user", turn.question);
      if (&turn != &turns_.back()) add("assistant", turn.answer);
    }
    if (options_.no_thinking)
      request.mutable_chat()->set_template_kwargs_json(R"({"enable_thinking": false})");
    request.set_model(options_.model);
    if (options_.max_tokens) request.set_max_tokens(*options_.max_tokens);
    if (options_.temperature) request.set_temperature(*options_.temperature);
    if (options_.seed) request.set_seed(*options_.seed);
    return request;
  }

  std::string Dimmed(std::string_view text) const {
    return stdout_is_terminal_ ? absl::StrCat("\x1b[2m", text, "\x1b[0m") : std::string(text);
  }

  // Prints one streamed part of an answer. `earlier` holds the parts before it. Reasoning is shown
  // only on a terminal, so that a pipe gets only the answer.
  void Show(const v1::Choice& part, const v1::GenerateResponse& earlier) const {
    if (!stdout_is_terminal_) {
      std::cout << part.text() << std::flush;
      return;
    }
    if (!part.reasoning().empty()) std::cout << Dimmed(ModelTextForStdout(part.reasoning()));
    const bool has_reasoned = !earlier.choices().empty() && !earlier.choices(0).reasoning().empty();
    if (has_reasoned && earlier.choices(0).text().empty() && !part.text().empty())
      std::cout << "\n\n";
    std::cout << ModelTextForStdout(part.text()) << std::flush;
  }

  // Streams the answer to the last turn, and stores it there. If Ctrl-C interrupts it, the text so
  // far is kept.
  absl::Status StreamAnswer() {
    v1::GenerateResponse merged;
    absl::Time first_token;
    const auto receive = [&](const v1::GenerateResponse& response) {
      if (merged.choices().empty()) first_token = absl::Now();
      for (const v1::Choice& part : response.choices()) Show(part, merged);
      MergeResponse(response, merged);
    };
    interrupted = false;
    const auto previous_handler =
        interactive_ ? std::signal(SIGINT, [](int /*number*/) { interrupted = true; }) : nullptr;
    const absl::Status status =
        StreamAndResume(options_.client, BuildRequest(), absl::Minutes(2), receive, &interrupted);
    if (interactive_) std::signal(SIGINT, previous_handler);
    if (!merged.choices().empty() || interrupted) std::cout << '\n' << std::flush;
    if (!interrupted) RETURN_IF_ERROR(status);
    turns_.back().answer = merged.choices().empty() ? "" : merged.choices(0).text();
    if (!stdout_is_terminal_ || !merged.has_usage()) return absl::OkStatus();
    const v1::Usage& usage = merged.usage();
    std::cout
        << Dimmed(absl::StrFormat(
               "[%d prompt tokens (%d cached), %d generated, %.0f a second%s]",
               usage.prompt_tokens(), usage.cached_tokens(), usage.completion_tokens(),
               (usage.completion_tokens() - 1) / absl::ToDoubleSeconds(absl::Now() - first_token),
               merged.choices(0).finish_reason() == v1::FINISH_REASON_LENGTH ? ", cut short" : ""))
        << "\n\n"
        << std::flush;
    return absl::OkStatus();
  }

  Options& options_;
  const bool stdout_is_terminal_ = StdoutIsTerminal();
  const bool interactive_ = stdout_is_terminal_ && isatty(STDIN_FILENO) != 0;
  std::vector<Turn> turns_;
};

absl::Status Chat(Options& options) {
  RETURN_IF_ERROR(options.client.Open());
  if (!options.quick.empty()) return Session(options).SendMessage(options.quick);
  absl::StatusOr<v1::ModelInfo> model = options.client.GetModelInfo();
  for (int i = 1; !model.ok() && i < options.client.server_count(); ++i) {
    options.client.SwitchToNextServer();
    model = options.client.GetModelInfo();
  }
  RETURN_IF_ERROR(model.status());
  if (!model->has_chat_template()) {
    return Invalid(
        model->name(),
        " has no chat template; use `shardwell generate`, or serve it with --chat-template");
  }
  // libedit drops every character that the locale lacks, and the server takes UTF-8.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  if (isatty(STDIN_FILENO) != 0) {
    std::cerr << "Chatting with " << EscapeControlCharacters(model->name())
              << ". /help lists the commands.\n\n";
  }
  return Session(options).Run();
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.Section("Server");
  options->client.AddFlags(flags);
  flags.Section("Conversation");
  flags.Add("--model", &options->model, "The name of a LoRA adapter to use");
  flags.Add("--system-prompt", &options->system, "Instructions for the model");
  flags.Add("-q,--quick", &options->quick, "Answer this one message, and exit");
  flags.Add("--max-tokens", &options->max_tokens, "The most tokens in one answer");
  flags.Add("--temperature", &options->temperature,
            "0 is greedy; the model's own setting by default");
  flags.Add("--seed", &options->seed, "The same seed gives the same answer");
  flags.Add("--no-thinking", &options->no_thinking,
            "Ask a reasoning model to answer without reasoning first");
  return [options] { return Chat(*options); };
}

}  // namespace

const Command kChat{"chat", "Talk with a server's model; each line of input is a message",
                    R"(shardwell chat --system-prompt "Answer briefly.")", Define};

}  // namespace shardwell
