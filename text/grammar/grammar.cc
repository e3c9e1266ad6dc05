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
#include "base/utf8.h"

namespace shardwell {
namespace {

static_assert(std::endian::native == std::endian::little, "xgrammar's masks are 32-bit words");

constexpr int64_t kCacheBytes = 256 << 20;
// The whole batch waits for a step's masks. Most take under a millisecond.
constexpr absl::Duration kMaskTime = absl::Seconds(10);
constexpr absl::Duration kMaskTimePerToken = absl::Milliseconds(50);

// xgrammar only warns of what it leaves unenforced.
thread_local std::string last_warning;

absl::Duration ThreadTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

std::string Brief(std::string_view message) {
  return ToValidUtf8(absl::StripAsciiWhitespace(message.substr(0, 400)));
}

xgrammar::Grammar ParseTag(const std::string& tag) {
  auto parsed = xgrammar::Grammar::FromStructuralTag(tag);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&parsed)) {
    throw std::runtime_error(std::visit([](const auto& one) { return one.what(); }, *error));
  }
  return std::get<xgrammar::Grammar>(std::move(parsed));
}

}  // namespace

struct Constraint::State {
  using Allowance = std::shared_ptr<std::atomic<int64_t>>;

  State(const xgrammar::CompiledGrammar& compiled, Allowance allowance)
      : grammar(compiled), nanoseconds_left(std::move(allowance)) {}

  bool Accept(TokenId token) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (token < 0 || token >= vocab || std::ranges::count(matcher->GetStopTokenIds(), token) > 0)
      return false;
    return matcher->AcceptToken(token);
  }

  std::string Mask() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::vector<int32_t> words(xgrammar::GetBitmaskSize(vocab));
    int64_t shape = std::ssize(words);
    int64_t stride = 1;
    DLTensor tensor{words.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &shape, &stride, 0};
    matcher->FillNextTokenBitmask(&tensor);
    return {reinterpret_cast<const char*>(words.data()), std::span(words).size_bytes()};
  }

  std::vector<std::string> Advance(std::span<const TokenId> fresh, std::span<const TokenId> drafts)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (!matcher) matcher.emplace(grammar);
    for (const TokenId token : fresh) {
      if (!Accept(token))
        throw std::runtime_error(absl::StrCat("token ", taken, " of the output does not fit"));
      ++taken;
    }
    std::vector<std::string> masks = {Mask()};
    for (size_t i = 0; i < drafts.size() && Accept(drafts[i]); ++i) masks.push_back(Mask());
    if (masks.size() > 1) matcher->Rollback(static_cast<int>(masks.size()) - 1);
    return masks;
  }

  const xgrammar::CompiledGrammar grammar;
  const int vocab = grammar.GetTokenizerInfo().GetVocabSize();
  const Allowance nanoseconds_left;  // Shared with its siblings.
  absl::Mutex mutex;
  std::optional<xgrammar::GrammarMatcher> matcher ABSL_GUARDED_BY(mutex);
  int taken ABSL_GUARDED_BY(mutex) = 0;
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
  std::vector<std::string> nothing = {std::string(MaskBytes(state.vocab), 0)};
  // Calls for a step that was given up may come late, and their masks are not used.
  const int known = state.taken - first;
  if (!state.status.ok() || known < 0 || known > std::ssize(output)) return nothing;
  if (*state.nanoseconds_left < 0) {
    state.status =
        Invalid("the schema or pattern is too costly to enforce; make it less ambiguous");
    return nothing;
  }
  const absl::Duration start = ThreadTime();
  try {
    std::vector<std::string> masks = state.Advance(output.subspan(known), drafts);
    *state.nanoseconds_left += absl::ToInt64Nanoseconds(
        (std::ssize(output) - known) * kMaskTimePerToken - (ThreadTime() - start));
    return masks;
  } catch (const std::exception& error) {
    state.status = Invalid("the schema or pattern cannot be followed: ", Brief(error.what()));
  }
  return nothing;
}

absl::Status Constraint::status() const {
  const absl::MutexLock lock(state_->mutex);
  return state_->status;
}

struct GrammarCompiler::State {
  std::function<Vocabulary()> vocabulary;
  std::once_flag made;
  std::optional<xgrammar::GrammarCompiler> compiler;
};

GrammarCompiler::GrammarCompiler(std::function<Vocabulary()> vocabulary)
    : state_(std::make_unique<State>(std::move(vocabulary))) {}
GrammarCompiler::~GrammarCompiler() = default;

absl::StatusOr<std::shared_ptr<Constraint>> GrammarCompiler::Compile(const GrammarSource& source) {
  try {
    for (const std::string& part : source.strict_parts) {
      last_warning.clear();
      ParseTag(part);
      if (!last_warning.empty())
        return Invalid("the schema or pattern cannot be enforced in full: ", Brief(last_warning));
    }
    std::call_once(state_->made, [this] {
      const Vocabulary vocabulary = state_->vocabulary();
      const xgrammar::TokenizerInfo info(vocabulary.tokens, xgrammar::VocabType::RAW, std::nullopt,
                                         vocabulary.stop_tokens);
      state_->compiler.emplace(info, /*max_threads=*/1, /*cache_enabled=*/true, kCacheBytes);
    });
    const xgrammar::CompiledGrammar compiled =
        state_->compiler->CompileGrammar(ParseTag(source.tag));
    const auto allowance =
        std::make_shared<std::atomic<int64_t>>(absl::ToInt64Nanoseconds(kMaskTime));
    return std::make_shared<Constraint>(std::make_unique<Constraint::State>(compiled, allowance));
  } catch (const std::exception& error) {
    return Invalid("the schema or pattern cannot be used: ", Brief(error.what()));
  }
}

}  // namespace shardwell

// What third_party/xgrammar.BUILD leaves to its user. Nothing is logged, since it may be a user's
// text.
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
