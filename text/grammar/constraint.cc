// Runs xgrammar's matcher under a meter, within a request's allowances of CPU time and memory.
#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>
#include <stdexcept>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "text/grammar/compiled_grammar.h"
#include "text/grammar/grammar.h"
#include "text/grammar/shared_reservation.h"
#include "text/grammar/work_meter.h"

namespace shardwell {
namespace {

static_assert(std::endian::native == std::endian::little, "xgrammar's masks are 32-bit words");

// A request's budget of CPU time for masks starts at kInitialMaskTime, and grows by
// kMaskTimePerToken with each output token. It is limited because all requests share the threads
// that compute masks. Most masks take under a millisecond.
constexpr absl::Duration kInitialMaskTime = absl::Seconds(10);
constexpr absl::Duration kMaskTimePerToken = absl::Milliseconds(50);

// A matcher keeps its states at every byte of the output. An open request should finish even when
// the memory budget is full, so a matcher of at most this size may overdraw it by a quarter.
constexpr int64_t kOrdinaryMatcherBytes = 256 << 10;
constexpr int64_t kOrdinaryMatcherBytesPerToken = 8 << 10;

// What the choices of one request share.
struct Siblings {
  const std::shared_ptr<const CompiledGrammar> grammar;
  MemoryBudget& budget;
  SharedReservation matcher_memory{budget};
  std::atomic<int64_t> nanoseconds_left = absl::ToInt64Nanoseconds(kInitialMaskTime);
  std::atomic<bool> cancelled = false;
};

absl::Status TooCostly() {
  return Invalid("the schema or pattern is too costly to enforce; make it less ambiguous");
}

}  // namespace

struct Constraint::State {
  explicit State(std::shared_ptr<Siblings> all) : siblings(std::move(all)) {}
  ~State() { siblings->matcher_memory.Add(-reserved_bytes); }

  // Advances the matcher over `token` if the grammar allows it. A stop token is refused, since no
  // mask follows it.
  bool Accept(TokenId token) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (token < 0 || token >= vocab_size ||
        std::ranges::count(matcher->GetStopTokenIds(), token) > 0)
      return false;
    return matcher->AcceptToken(token);
  }

  void FillMask(std::string& mask) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::vector<int32_t> words(xgrammar::GetBitmaskSize(vocab_size));
    int64_t shape = std::ssize(words);
    int64_t stride = 1;
    DLTensor tensor{words.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &shape, &stride, 0};
    matcher->FillNextTokenBitmask(&tensor);
    mask.assign(reinterpret_cast<const char*>(words.data()), std::span(words).size_bytes());
  }

  // Consumes `new_tokens`, fills the masks that Constraint::Masks describes, and returns their
  // number. The drafts are rolled back. Throws if a new token does not fit the grammar, or none can
  // follow.
  int Advance(std::span<const TokenId> new_tokens, std::span<const TokenId> drafts,
              std::span<std::string> masks) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (!matcher) matcher.emplace(siblings->grammar->get());
    for (const TokenId token : new_tokens) {
      if (!Accept(token))
        throw std::runtime_error(
            absl::StrCat("token ", num_accepted, " of the output does not fit"));
      ++num_accepted;
    }
    FillMask(masks[0]);
    if (masks[0].find_first_not_of('\0') == std::string::npos)
      throw std::runtime_error("no token can come next, since some rule matches no text");
    int num_drafts = 0;
    while (num_drafts < std::ssize(drafts) && Accept(drafts[num_drafts]))
      FillMask(masks[++num_drafts]);
    if (num_drafts > 0) matcher->Rollback(num_drafts);
    return 1 + num_drafts;
  }

  // Calls Advance within the request's allowances, and charges them for it.
  absl::StatusOr<std::vector<std::string>> AdvanceMetered(std::span<const TokenId> new_tokens,
                                                          std::span<const TokenId> drafts)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (siblings->nanoseconds_left < 0) return TooCostly();
    siblings->nanoseconds_left +=
        absl::ToInt64Nanoseconds(std::ssize(new_tokens) * kMaskTimePerToken);
    const int64_t bytes_before = reserved_bytes;
    absl::Duration charged_time;
    const auto charge = [&](const WorkUsage& usage) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
      siblings->nanoseconds_left -= absl::ToInt64Nanoseconds(usage.cpu_time - charged_time);
      charged_time = usage.cpu_time;
      if (siblings->cancelled) return absl::CancelledError("the request has ended");
      return siblings->nanoseconds_left < 0 ? TooCostly() : Reserve(bytes_before + usage.bytes);
    };
    // The masks are allocated here, so that the meter does not count them as the matcher's.
    std::vector<std::string> masks(1 + drafts.size(), std::string(MaskBytes(vocab_size), 0));
    int num_masks = 0;
    const auto advance = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
      num_masks = Advance(new_tokens, drafts, masks);
    };
    const absl::StatusOr<WorkUsage> usage = RunMetered(advance, charge);
    const absl::Status charged = usage.ok() ? charge(*usage) : usage.status();
    if (!charged.ok() && siblings->nanoseconds_left < 0) return TooCostly();
    RETURN_IF_ERROR(
        ExplainXgrammarError(charged, "the schema, pattern or grammar cannot be followed"));
    masks.resize(num_masks);
    return masks;
  }

  // Changes the matcher's part of the reservation to `bytes`.
  absl::Status Reserve(int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const int64_t change = std::max<int64_t>(bytes, 0) - reserved_bytes;
    if (const absl::Status room = siblings->matcher_memory.TryAdd(change); !room.ok()) {
      const MemoryBudget& budget = siblings->budget;
      const bool may_overdraw =
          absl::IsResourceExhausted(room) &&
          bytes <= kOrdinaryMatcherBytes + num_accepted * kOrdinaryMatcherBytesPerToken &&
          budget.used() + change <= budget.limit() + budget.limit() / 4;
      if (!may_overdraw) return room;
      siblings->matcher_memory.Add(change);
    }
    reserved_bytes += change;
    return absl::OkStatus();
  }

  const std::shared_ptr<Siblings> siblings;
  const int vocab_size = siblings->grammar->get().GetTokenizerInfo().GetVocabSize();
  absl::Mutex mutex;
  // The first call to Advance creates the matcher, and an error destroys it.
  std::optional<xgrammar::GrammarMatcher> matcher ABSL_GUARDED_BY(mutex);
  int64_t reserved_bytes ABSL_GUARDED_BY(mutex) = 0;
  int num_accepted ABSL_GUARDED_BY(mutex) = 0;
  absl::Status status ABSL_GUARDED_BY(mutex);
};

std::shared_ptr<Constraint> StartConstraint(std::shared_ptr<const CompiledGrammar> grammar,
                                            MemoryBudget& budget) {
  return std::make_shared<Constraint>(
      std::make_unique<Constraint::State>(std::make_shared<Siblings>(std::move(grammar), budget)));
}

Constraint::Constraint(std::unique_ptr<State> state) : state_(std::move(state)) {}
Constraint::~Constraint() = default;

std::shared_ptr<Constraint> Constraint::Sibling() const {
  return std::make_shared<Constraint>(std::make_unique<State>(state_->siblings));
}

std::vector<std::string> Constraint::Masks(int first, std::span<const TokenId> output,
                                           std::span<const TokenId> drafts) {
  State& state = *state_;
  const absl::MutexLock lock(state.mutex);
  // A call for an abandoned step may come late and not match the position. Its masks are not used.
  const int already_accepted = state.num_accepted - first;
  if (state.status.ok() && already_accepted >= 0 && already_accepted <= std::ssize(output)) {
    auto masks = state.AdvanceMetered(output.subspan(already_accepted), drafts);
    if (masks.ok()) return *std::move(masks);
    state.status = masks.status();
    state.matcher.reset();
    state.Reserve(0).IgnoreError();
  }
  return {std::string(MaskBytes(state.vocab_size), 0)};
}

void Constraint::Cancel() { state_->siblings->cancelled = true; }

absl::Status Constraint::status() const {
  const absl::MutexLock lock(state_->mutex);
  return state_->status;
}

}  // namespace shardwell
