// Compiles grammars with xgrammar, and computes the token masks that keep an output within them.
#ifndef SHARDWELL_TEXT_GRAMMAR_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_GRAMMAR_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/memory_budget.h"
#include "base/types.h"
#include "text/grammar/answer_grammar.h"

namespace shardwell {

// Tracks the position of one sequence's output in a grammar. The masks depend only on that output.
// Thread-safe.
class Constraint {
 public:
  // Returns a new constraint at the start of the same grammar, for another choice of the request.
  // Siblings share one budget of CPU time, and one reservation of memory.
  std::shared_ptr<Constraint> Sibling() const;

  // Advances over `output`, which holds the output's tokens from index `first` on; tokens that an
  // earlier call consumed are skipped. Returns the mask for the next token, and then the mask after
  // each draft, up to the first draft that the grammar forbids or that ends the output. A mask has
  // one bit for each token id. After an error, the only mask allows no token.
  std::vector<std::string> Masks(int first, std::span<const TokenId> output,
                                 std::span<const TokenId> drafts);

  // Makes this constraint and its siblings fail, and soon stops any of them that is making masks.
  // It does not block.
  void Cancel();

  // Returns an error once the output has left the grammar, or the masks have used up their time or
  // found no memory.
  absl::Status status() const;

  // The constructor is public only for std::make_shared. Use GrammarCompiler::Compile or Sibling.
  struct State;
  explicit Constraint(std::unique_ptr<State> state);
  ~Constraint();

 private:
  const std::unique_ptr<State> state_;
};

// Compiles grammars for one vocabulary on threads of its own, and caches the results. Requests for
// the same grammar share one compilation, which stops when the last of them cancels. Grammars, and
// the memory that it takes to compile and to match them, are reserved in a MemoryBudget.
// Thread-safe.
class GrammarCompiler {
 public:
  struct Vocabulary {
    // The bytes of each token, by id. A token with no bytes is never allowed.
    std::vector<std::string> tokens;
    std::vector<TokenId> stop_tokens;
  };

  // Receives a constraint at the start of the grammar. It should return quickly.
  using Done = std::function<void(absl::StatusOr<std::shared_ptr<Constraint>>)>;

  // `vocabulary` is called once, when it is first needed. `budget` must outlive the compiler and
  // every constraint that it makes.
  GrammarCompiler(std::function<Vocabulary()> vocabulary, MemoryBudget& budget);
  // Stops the compilations, and drops each `done` that has not been called.
  ~GrammarCompiler();

  // Calls `done` at most once, never under a lock: before returning if the grammar is cached or
  // refused, and otherwise from another thread. Returns a function that cancels, after which `done`
  // is dropped without delay. That function may be called at any time, and outlive the compiler.
  std::function<void()> Compile(GrammarSource source, Done done);

 private:
  class Jobs;
  const std::shared_ptr<Jobs> jobs_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_GRAMMAR_H_
