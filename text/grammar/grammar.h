// Token masks from grammars, by xgrammar.
#ifndef SHARDWELL_TEXT_GRAMMAR_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_GRAMMAR_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"
#include "text/grammar/answer_grammar.h"

namespace shardwell {

// Where one output stands in a grammar. Its masks depend on the output alone. Thread-safe.
class Constraint {
 public:
  // Another, at the start of the same grammar. They share one allowance of time.
  std::shared_ptr<Constraint> Sibling() const;

  // Takes the output from token `first` on; it passes over those that it has had. Gives the mask
  // for the next token, and for the one after each draft until a draft is ruled out or ends the
  // output. After an error the mask allows nothing.
  std::vector<std::string> Masks(int first, std::span<const TokenId> output,
                                 std::span<const TokenId> drafts);

  // An error once the output has left the grammar, or the masks have cost too much.
  absl::Status status() const;

  struct State;
  explicit Constraint(std::unique_ptr<State> state);
  ~Constraint();

 private:
  const std::unique_ptr<State> state_;
};

// Thread-safe.
class GrammarCompiler {
 public:
  struct Vocabulary {
    std::vector<std::string> tokens;  // The bytes of each; empty for one that is never allowed.
    std::vector<TokenId> stop_tokens;
  };

  // `vocabulary` is called once, when it is first needed.
  explicit GrammarCompiler(std::function<Vocabulary()> vocabulary);
  ~GrammarCompiler();

  // May take seconds, unless the grammar has been used of late.
  absl::StatusOr<std::shared_ptr<Constraint>> Compile(const GrammarSource& source);

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_GRAMMAR_H_
