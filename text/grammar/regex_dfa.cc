// Builds Thompson's nondeterministic automaton (NFA) for a regular expression, and then makes a
// state of each set of threads that can be in it at once. A look-ahead has an automaton of its own,
// which a thread that has passed it runs over the rest of the text.
#include "text/grammar/regex_dfa.h"

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/status.h"

namespace shardwell::grammar {
namespace {

using Kind = Regex::Kind;

// The most threads that may be visited for one regular expression, which takes about a second.
constexpr int64_t kMaxSteps = 5'000'000;

// What comes before a position in the text.
enum class Previous : uint8_t { kNothing, kWordCharacter, kOther };

// A look-ahead that the text so far has not decided.
struct Promise {
  // An index into the compiler's look-aheads, and a state of that automaton.
  int lookahead;
  int state;
  bool negated;

  auto operator<=>(const Promise&) const = default;
};

struct Thread {
  int node;
  std::set<Promise> promises;

  auto operator<=>(const Thread&) const = default;
};

using Threads = std::vector<Thread>;

void CollectSets(const Regex& regex, std::set<CharSet>& sets) {
  if (regex.kind == Kind::kCharacter) sets.insert(regex.characters);
  if (regex.kind == Kind::kWordBoundary) sets.insert(CharSet::Word());
  for (const Regex& part : regex.parts) CollectSets(part, sets);
}

Alphabet AlphabetOf(const Regex& regex) {
  std::set<CharSet> sets;
  CollectSets(regex, sets);
  return Alphabet(sets);
}

class Compiler {
 public:
  explicit Compiler(const Regex& regex) : regex_(regex), alphabet_(AlphabetOf(regex)) {}

  absl::StatusOr<DfaPtr> Search() {
    const Regex any_text{.kind = Kind::kRepeat, .parts = {any_character_}, .max = kUnbounded};
    return Determinize(AddNodes(any_text, AddNodes(regex_, kMatch)), Previous::kNothing);
  }

 private:
  // A node of the NFA. It reads a character or checks an assertion, or without `regex` just forks.
  struct Node {
    const Regex* regex;
    std::vector<int> next;
  };
  // The node that follows a match, and reads the rest of the text.
  static constexpr int kMatch = 0;

  int AddNode(const Regex* regex, std::vector<int> next) {
    nodes_.push_back({regex, std::move(next)});
    return static_cast<int>(nodes_.size()) - 1;
  }

  // Adds the nodes that match `regex` and go on to `next`, and returns the first.
  int AddNodes(const Regex& regex, int next) {
    if (regex.kind == Kind::kSequence) {
      for (size_t i = regex.parts.size(); i-- > 0;) next = AddNodes(regex.parts[i], next);
      return next;
    }
    if (regex.kind == Kind::kChoice) {
      std::vector<int> branches;
      branches.reserve(regex.parts.size());
      for (const Regex& part : regex.parts) branches.push_back(AddNodes(part, next));
      return branches.size() == 1 ? branches[0] : AddNode(nullptr, std::move(branches));
    }
    if (regex.kind != Kind::kRepeat) return AddNode(&regex, {next});
    int first = next;
    if (regex.max == kUnbounded) {
      first = AddNode(nullptr, {next});
      const int body = AddNodes(regex.parts[0], first);
      nodes_[first].next.push_back(body);
    } else {
      for (int i = regex.min; i < regex.max; ++i)
        first = AddNode(nullptr, {AddNodes(regex.parts[0], first), next});
    }
    for (int i = 0; i < regex.min; ++i) first = AddNodes(regex.parts[0], first);
    return first;
  }

  absl::StatusOr<DfaPtr> Determinize(int first_node, Previous previous) {
    const auto step = [this](const Threads& threads, char32_t c) -> std::optional<Threads> {
      const Previous read =
          word_character_.characters.Contains(c) ? Previous::kWordCharacter : Previous::kOther;
      Threads next = Close(Read(threads, c), read);
      if (next.empty()) return std::nullopt;
      return next;
    };
    const auto is_kept = [this](const Promise& promise) {
      return lookaheads_[promise.lookahead]->IsAccepting(promise.state) != promise.negated;
    };
    const auto accepts = [&](const Threads& threads) {
      return std::ranges::any_of(threads, [&](const Thread& thread) {
        return thread.node == kMatch && std::ranges::all_of(thread.promises, is_kept);
      });
    };
    absl::StatusOr<DfaPtr> dfa =
        Dfa::Explore(alphabet_, Close({Thread{first_node}}, previous), step, accepts);
    if (steps_left_ < 0) return Dfa::TooLarge();
    return dfa;
  }

  // Returns the threads that go on after `c`.
  Threads Read(const Threads& threads, char32_t c) {
    Threads survivors;
    for (const Thread& thread : threads) {
      if (--steps_left_ < 0) break;
      const Node& node = nodes_[thread.node];
      if (!node.regex->characters.Contains(c)) continue;
      Thread next{node.next[0]};
      const bool is_alive = std::ranges::all_of(thread.promises, [&](Promise promise) {
        promise.state = lookaheads_[promise.lookahead]->Next(promise.state, c);
        return AddPromise(promise, next);
      });
      if (is_alive) survivors.push_back(std::move(next));
    }
    return survivors;
  }

  // Follows forks and assertions, and returns the threads that wait for a character, in order.
  Threads Close(Threads pending, Previous previous) {
    std::set<Thread> seen;
    while (!pending.empty() && --steps_left_ >= 0) {
      Thread thread = std::move(pending.back());
      pending.pop_back();
      // After a match that depends on nothing, the other threads do not matter.
      if (thread.node == kMatch && thread.promises.empty()) return {thread};
      if (!seen.insert(thread).second || WaitsForCharacter(thread)) continue;
      const Regex* assertion = nodes_[thread.node].regex;
      if (assertion != nullptr && !Pass(*assertion, previous, thread)) continue;
      for (const int next : nodes_[thread.node].next) pending.push_back({next, thread.promises});
    }
    std::erase_if(seen, [this](const Thread& thread) { return !WaitsForCharacter(thread); });
    return {seen.begin(), seen.end()};
  }

  bool WaitsForCharacter(const Thread& thread) const {
    const Regex* regex = nodes_[thread.node].regex;
    return regex != nullptr && regex->kind == Kind::kCharacter;
  }

  // Returns false if `assertion` fails. Otherwise adds to `thread` what it says of the text ahead.
  bool Pass(const Regex& assertion, Previous previous, Thread& thread) {
    if (assertion.kind == Kind::kStart) return previous == Previous::kNothing;
    const Regex* ahead = &any_character_;
    bool negated = true;
    if (assertion.kind == Kind::kLookahead) {
      ahead = assertion.parts.data();
      negated = assertion.negated;
    } else if (assertion.kind == Kind::kWordBoundary) {
      ahead = &word_character_;
      negated = (previous == Previous::kWordCharacter) != assertion.negated;
    }
    // Only a look-ahead can itself depend on what precedes it.
    const std::pair key(ahead, assertion.kind == Kind::kLookahead ? previous : Previous::kOther);
    if (!lookahead_ids_.contains(key)) {
      absl::StatusOr<DfaPtr> dfa = Determinize(AddNodes(*ahead, kMatch), key.second);
      if (!dfa.ok()) {
        steps_left_ = -1;
        return false;
      }
      lookahead_ids_[key] = static_cast<int>(lookaheads_.size());
      lookaheads_.push_back(*std::move(dfa));
    }
    const int id = lookahead_ids_[key];
    return AddPromise({id, lookaheads_[id]->start(), negated}, thread);
  }

  // Returns false if `promise` is broken. Otherwise adds it to `thread`, unless it is sure to hold.
  bool AddPromise(const Promise& promise, Thread& thread) {
    --steps_left_;
    if (promise.state == Dfa::kDead) return promise.negated;
    const Dfa& dfa = *lookaheads_[promise.lookahead];
    bool has_matched = dfa.IsAccepting(promise.state);
    for (int char_class = 0; has_matched && char_class < alphabet_.size(); ++char_class)
      has_matched = dfa.NextByClass(promise.state, char_class) == promise.state;
    if (has_matched) return !promise.negated;
    thread.promises.insert(promise);
    return true;
  }

  const Regex& regex_;
  const Alphabet alphabet_;
  const Regex any_character_{.kind = Kind::kCharacter, .characters = CharSet::All()};
  const Regex word_character_{.kind = Kind::kCharacter, .characters = CharSet::Word()};
  std::vector<Node> nodes_ = {Node{&any_character_, {kMatch}}};
  std::vector<DfaPtr> lookaheads_;
  std::map<std::pair<const Regex*, Previous>, int> lookahead_ids_;
  int64_t steps_left_ = kMaxSteps;
};

}  // namespace

absl::StatusOr<DfaPtr> SearchDfa(const Regex& regex) { return Compiler(regex).Search(); }

}  // namespace shardwell::grammar
