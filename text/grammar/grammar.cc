// The only code that calls xgrammar. It turns xgrammar's exceptions and warnings into statuses.
#include "text/grammar/grammar.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <ctime>
#include <mutex>
#include <optional>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "base/task_queue.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

static_assert(std::endian::native == std::endian::little, "xgrammar's masks are 32-bit words");

// The number of requests that may wait for their grammars to be compiled.
constexpr int kMaxWaitingRequests = 2048;
constexpr int64_t kCacheBytes = 256 << 20;
// A request's budget of CPU time for masks starts at kInitialMaskTime, and grows by
// kMaskTimePerToken with each output token. It is limited because the whole batch waits for a
// step's masks. Most masks take under a millisecond.
constexpr absl::Duration kInitialMaskTime = absl::Seconds(10);
constexpr absl::Duration kMaskTimePerToken = absl::Milliseconds(50);

// xgrammar only logs a warning for what it leaves unenforced. LogMessageImpl stores the latest
// here.
thread_local std::string last_warning;

absl::Duration ThreadCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

std::string TruncateMessage(std::string_view message) {
  constexpr size_t kMaxBytes = 400;
  return ToValidUtf8(absl::StripAsciiWhitespace(message.substr(0, kMaxBytes)));
}

// Parses a structural tag. Throws on an error, as the rest of xgrammar does.
xgrammar::Grammar ParseTag(const std::string& tag) {
  auto parsed = xgrammar::Grammar::FromStructuralTag(tag);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&parsed)) {
    throw std::runtime_error(std::visit([](const auto& one) { return one.what(); }, *error));
  }
  return std::get<xgrammar::Grammar>(std::move(parsed));
}

}  // namespace

struct Constraint::State {
  using TimeBudget = std::shared_ptr<std::atomic<int64_t>>;

  State(const xgrammar::CompiledGrammar& compiled, TimeBudget budget)
      : grammar(compiled), nanoseconds_left(std::move(budget)) {}

  // Advances the matcher over `token` if the grammar allows it. A stop token is refused, since no
  // mask follows it.
  bool Accept(TokenId token) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (token < 0 || token >= vocab_size ||
        std::ranges::count(matcher->GetStopTokenIds(), token) > 0)
      return false;
    return matcher->AcceptToken(token);
  }

  std::string NextTokenMask() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::vector<int32_t> words(xgrammar::GetBitmaskSize(vocab_size));
    int64_t shape = std::ssize(words);
    int64_t stride = 1;
    DLTensor tensor{words.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &shape, &stride, 0};
    matcher->FillNextTokenBitmask(&tensor);
    return {reinterpret_cast<const char*>(words.data()), std::span(words).size_bytes()};
  }

  // Consumes `new_tokens`, and returns the masks that Constraint::Masks describes. The drafts are
  // rolled back. Throws if a new token does not fit the grammar.
  std::vector<std::string> Advance(std::span<const TokenId> new_tokens,
                                   std::span<const TokenId> drafts)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (!matcher) matcher.emplace(grammar);
    for (const TokenId token : new_tokens) {
      if (!Accept(token))
        throw std::runtime_error(
            absl::StrCat("token ", num_accepted, " of the output does not fit"));
      ++num_accepted;
    }
    std::vector<std::string> masks = {NextTokenMask()};
    for (size_t i = 0; i < drafts.size() && Accept(drafts[i]); ++i)
      masks.push_back(NextTokenMask());
    if (masks.size() > 1) matcher->Rollback(static_cast<int>(masks.size()) - 1);
    return masks;
  }

  const xgrammar::CompiledGrammar grammar;
  const int vocab_size = grammar.GetTokenizerInfo().GetVocabSize();
  // Siblings share this budget.
  const TimeBudget nanoseconds_left;
  absl::Mutex mutex;
  // The first call to Advance creates the matcher.
  std::optional<xgrammar::GrammarMatcher> matcher ABSL_GUARDED_BY(mutex);
  int num_accepted ABSL_GUARDED_BY(mutex) = 0;
  absl::Status status ABSL_GUARDED_BY(mutex);
};

Constraint::Constraint(std::unique_ptr<State> state) : state_(std::move(state)) {}
Constraint::~Constraint() = default;

std::shared_ptr<Constraint> Constraint::Sibling() const {
  return std::make_shared<Constraint>(
      std::make_unique<State>(state_->grammar, state_->nanoseconds_left));
}

std::vector<std::string> Constraint::Masks(int first, std::span<const TokenId> output,
                                           std::span<const TokenId> drafts) {
  State& state = *state_;
  const absl::MutexLock lock(state.mutex);
  std::vector<std::string> allow_nothing = {std::string(MaskBytes(state.vocab_size), 0)};
  // A call for an abandoned step may come late and not match the position. Its masks are not used.
  const int already_accepted = state.num_accepted - first;
  if (!state.status.ok() || already_accepted < 0 || already_accepted > std::ssize(output))
    return allow_nothing;
  if (*state.nanoseconds_left < 0) {
    state.status =
        Invalid("the schema or pattern is too costly to enforce; make it less ambiguous");
    return allow_nothing;
  }
  const absl::Duration start = ThreadCpuTime();
  try {
    std::vector<std::string> masks = state.Advance(output.subspan(already_accepted), drafts);
    *state.nanoseconds_left += absl::ToInt64Nanoseconds(
        (std::ssize(output) - already_accepted) * kMaskTimePerToken - (ThreadCpuTime() - start));
    return masks;
  } catch (const std::exception& error) {
    state.status =
        Invalid("the schema or pattern cannot be followed: ", TruncateMessage(error.what()));
  }
  return allow_nothing;
}

absl::Status Constraint::status() const {
  const absl::MutexLock lock(state_->mutex);
  return state_->status;
}

struct GrammarCompiler::State {
  absl::StatusOr<std::shared_ptr<Constraint>> Compile(const GrammarSource& source);

  std::function<Vocabulary()> make_vocabulary;
  std::once_flag compiler_created;
  std::optional<xgrammar::GrammarCompiler> compiler;
  std::atomic<int> waiting_requests = 0;
  std::atomic<bool> stopping = false;
  TaskQueue threads{2, TaskQueue::Priority::kBackground};
};

GrammarCompiler::GrammarCompiler(std::function<Vocabulary()> vocabulary, MemoryBudget& /*budget*/)
    : state_(std::make_unique<State>(std::move(vocabulary))) {}
GrammarCompiler::~GrammarCompiler() { state_->stopping = true; }

std::function<void()> GrammarCompiler::Compile(GrammarSource source, Done done) {
  if (state_->waiting_requests >= kMaxWaitingRequests) {
    done(absl::ResourceExhaustedError("too many requests wait for a grammar; try again later"));
    return [] {};
  }
  ++state_->waiting_requests;
  const auto waiter =
      std::make_shared<std::atomic<std::shared_ptr<Done>>>(std::make_shared<Done>(std::move(done)));
  state_->threads.Post([state = state_.get(), source = std::move(source), waiter] {
    if (!state->stopping && waiter->load() != nullptr) {
      auto constraint = state->Compile(source);
      if (const auto done = waiter->exchange(nullptr)) (*done)(std::move(constraint));
    }
    waiter->store(nullptr);
    --state->waiting_requests;
  });
  return [waiter] { waiter->store(nullptr); };
}

absl::StatusOr<std::shared_ptr<Constraint>> GrammarCompiler::State::Compile(
    const GrammarSource& source) {
  try {
    // Each strict part is parsed alone, so that a warning about a part that is not strict refuses
    // nothing.
    for (const std::string& part : source.strict_parts) {
      last_warning.clear();
      ParseTag(part);
      if (!last_warning.empty())
        return Invalid("the schema or pattern cannot be enforced in full: ",
                       TruncateMessage(last_warning));
    }
    std::call_once(compiler_created, [this] {
      const Vocabulary vocabulary = make_vocabulary();
      const xgrammar::TokenizerInfo info(vocabulary.tokens, xgrammar::VocabType::RAW, std::nullopt,
                                         vocabulary.stop_tokens);
      compiler.emplace(info, /*max_threads=*/1, /*cache_enabled=*/true, kCacheBytes);
    });
    const xgrammar::CompiledGrammar compiled = compiler->CompileGrammar(ParseTag(source.tag));
    const auto budget =
        std::make_shared<std::atomic<int64_t>>(absl::ToInt64Nanoseconds(kInitialMaskTime));
    return std::make_shared<Constraint>(std::make_unique<Constraint::State>(compiled, budget));
  } catch (const std::exception& error) {
    return Invalid("the schema or pattern cannot be used: ", TruncateMessage(error.what()));
  }
}

}  // namespace shardwell

// third_party/xgrammar.BUILD leaves these logging hooks for its user to define. They log nothing,
// since a message may contain a user's text.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& message) {
  shardwell::last_warning = message;
}

}  // namespace xgrammar
