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
#include "base/status.h"
#include "base/utf8.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/resuming_stream.h"
#include "coordinator/api/response_builder.h"

namespace shardwell {
namespace {

constexpr char kHelp[] = R"(/retry        answer the last message again
/clear        start a new conversation
/system TEXT  set the system prompt, or with no text remove it
/quit         leave, as Ctrl-D does
End a line with \ to go on in the next. Ctrl-C stops an answer.
)";

struct Options {
  Client client;
  std::string system;
  std::string quick;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<int64_t> seed;
  bool no_thinking = false;
};

std::atomic<bool> interrupted = false;

// A model must not drive the terminal.
std::string WithoutControls(std::string_view text) {
  std::string out;
  for (; !text.empty(); text.remove_prefix(CharacterBytes(text[0]))) {
    const char32_t c = FirstCodePoint(text);
    if (c == '\n' || c == '\t' || (c >= ' ' && c < 0x7F) || c >= 0xA0) AppendUtf8(c, out);
  }
  return out;
}

class Session {
 public:
  explicit Session(Options& options) : options_(options) {}

  absl::Status Say(const std::string& text) {
    if (!IsValidUtf8(text)) return Invalid("the message is not valid UTF-8");
    turns_.push_back({.question = text});
    absl::Status status = Answer();
    if (!status.ok()) turns_.pop_back();
    return status;
  }

  absl::Status Run() {
    while (const std::optional<std::string> line = ReadMessage()) {
      const std::string_view word = absl::StripAsciiWhitespace(*line);
      if (word == "/quit" || word == "/exit") break;
      const absl::Status status = Obey(word, *line);
      if (status.ok()) continue;
      if (!typed_) return status;
      std::cerr << "shardwell: " << status.message() << "\n";
    }
    return absl::OkStatus();
  }

 private:
  struct Turn {
    std::string question;
    std::string answer;
  };

  absl::Status Obey(std::string_view word, const std::string& line) {
    if (word == "/retry") return turns_.empty() ? Invalid("there is no message yet") : Answer();
    if (word == "/help") {
      std::cerr << kHelp;
    } else if (word == "/clear") {
      turns_.clear();
    } else if (word == "/system" || word.starts_with("/system ")) {
      options_.system = absl::StripAsciiWhitespace(absl::StripPrefix(word, "/system"));
    } else if (!word.empty()) {
      return Say(line);
    }
    return absl::OkStatus();
  }

  std::optional<std::string> ReadLine(const char* prompt) const {
    if (std::string line; !typed_)
      return std::getline(std::cin, line) ? std::optional(line) : std::nullopt;
    const std::unique_ptr<char, void (*)(void*)> line(readline(prompt), std::free);
    if (line == nullptr) std::cout << '\n';
    if (line != nullptr && *line != 0) add_history(line.get());
    return line != nullptr ? std::optional<std::string>(line.get()) : std::nullopt;
  }

  std::optional<std::string> ReadMessage() const {
    std::optional<std::string> message = ReadLine("> ");
    while (message && message->ends_with('\\')) {
      message->back() = '\n';
      *message += ReadLine("  ").value_or("");
    }
    return message;
  }

  v1::GenerateRequest Request() const {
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
    if (options_.max_tokens) request.set_max_tokens(*options_.max_tokens);
    if (options_.temperature) request.set_temperature(*options_.temperature);
    if (options_.seed) request.set_seed(*options_.seed);
    return request;
  }

  std::string Faint(std::string_view text) const {
    return shown_ ? absl::StrCat("\x1b[2m", text, "\x1b[0m") : std::string(text);
  }

  // Reasoning is shown only on a terminal, so that a pipe gets the answer alone.
  void Show(const v1::Choice& part, const v1::GenerateResponse& earlier) const {
    if (!shown_) return void(std::cout << part.text() << std::flush);
    if (!part.reasoning().empty()) std::cout << Faint(WithoutControls(part.reasoning()));
    const bool has_reasoned = !earlier.choices().empty() && !earlier.choices(0).reasoning().empty();
    if (has_reasoned && earlier.choices(0).text().empty() && !part.text().empty())
      std::cout << "\n\n";
    std::cout << WithoutControls(part.text()) << std::flush;
  }

  // An answer that is interrupted stays in the conversation, as far as it got.
  absl::Status Answer() {
    v1::GenerateResponse whole;
    absl::Time first_token;
    const auto receive = [&](const v1::GenerateResponse& response) {
      if (whole.choices().empty()) first_token = absl::Now();
      for (const v1::Choice& part : response.choices()) Show(part, whole);
      MergeResponse(response, whole);
    };
    interrupted = false;
    const auto usual =
        typed_ ? std::signal(SIGINT, [](int /*number*/) { interrupted = true; }) : nullptr;
    const absl::Status status =
        StreamAndResume(options_.client, Request(), absl::Minutes(2), receive, &interrupted);
    if (typed_) std::signal(SIGINT, usual);
    if (!whole.choices().empty() || interrupted) std::cout << '\n' << std::flush;
    if (!interrupted) RETURN_IF_ERROR(status);
    turns_.back().answer = whole.choices().empty() ? "" : whole.choices(0).text();
    if (!shown_ || !whole.has_usage()) return absl::OkStatus();
    const v1::Usage& usage = whole.usage();
    std::cout
        << Faint(absl::StrFormat(
               "[%d prompt tokens (%d cached), %d generated, %.0f a second%s]",
               usage.prompt_tokens(), usage.cached_tokens(), usage.completion_tokens(),
               (usage.completion_tokens() - 1) / absl::ToDoubleSeconds(absl::Now() - first_token),
               whole.choices(0).finish_reason() == v1::FINISH_REASON_LENGTH ? ", cut short" : ""))
        << "\n\n"
        << std::flush;
    return absl::OkStatus();
  }

  Options& options_;
  const bool shown_ = isatty(STDOUT_FILENO) != 0;
  const bool typed_ = shown_ && isatty(STDIN_FILENO) != 0;
  std::vector<Turn> turns_;
};

absl::Status Chat(Options& options) {
  RETURN_IF_ERROR(options.client.Open());
  if (!options.quick.empty()) return Session(options).Say(options.quick);
  absl::StatusOr<v1::ModelInfo> model = options.client.GetModelInfo();
  for (int i = 1; !model.ok() && i < options.client.servers(); ++i) {
    options.client.Next();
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
  if (isatty(STDIN_FILENO) != 0)
    std::cerr << "Chatting with " << model->name() << ". /help lists the commands.\n\n";
  return Session(options).Run();
}

std::function<absl::Status()> Define(Flags& flags) {
  const auto o = std::make_shared<Options>();
  flags.Section("Server");
  o->client.AddFlags(flags);
  flags.Section("Conversation");
  flags.Add("--system-prompt", &o->system, "Instructions for the model");
  flags.Add("-q,--quick", &o->quick, "Answer this one message, and exit");
  flags.Add("--max-tokens", &o->max_tokens, "The most in one answer");
  flags.Add("--temperature", &o->temperature, "0 is greedy; the model's own by default");
  flags.Add("--seed", &o->seed, "The same seed gives the same answer");
  flags.Add("--no-thinking", &o->no_thinking, "Ask a reasoning model to answer at once");
  return [o] { return Chat(*o); };
}

}  // namespace

const Command kChat{"chat", "Talk with a server's model; each line of input is a message",
                    R"(shardwell chat --system-prompt "Answer briefly.")", Define};

}  // namespace shardwell
