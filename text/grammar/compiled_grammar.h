// Compiles one grammar with xgrammar, on the calling thread. Only this package includes this file.
#ifndef SHARDWELL_TEXT_GRAMMAR_COMPILED_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_COMPILED_GRAMMAR_H_

#include <xgrammar/xgrammar.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/memory_budget.h"
#include "text/grammar/automaton_rule.h"
#include "text/grammar/grammar.h"
#include "text/grammar/shared_reservation.h"
#include "text/grammar/work_meter.h"

namespace shardwell {

// A grammar with the token masks of all its states. Its memory is reserved while it lives.
class CompiledGrammar {
 public:
  CompiledGrammar(xgrammar::CompiledGrammar grammar, int64_t bytes,
                  std::shared_ptr<SharedReservation> reservation);
  CompiledGrammar(const CompiledGrammar&) = delete;
  CompiledGrammar& operator=(const CompiledGrammar&) = delete;
  ~CompiledGrammar() { reservation_->Add(-bytes_); }

  const xgrammar::CompiledGrammar& get() const { return grammar_; }
  int64_t bytes() const { return bytes_; }

 private:
  const xgrammar::CompiledGrammar grammar_;
  const int64_t bytes_;
  const std::shared_ptr<SharedReservation> reservation_;
};

// Compiles grammars for one vocabulary. It caches no grammar, but it does cache the masks of rules,
// since most schemas share such rules as that for a string. Thread-safe.
class XgrammarCompiler {
 public:
  XgrammarCompiler(const GrammarCompiler::Vocabulary& vocabulary, int64_t rule_cache_bytes,
                   MemoryBudget& budget);

  // Compiles `source` unless `check` stops it. `check` should reserve the working memory.
  absl::StatusOr<std::shared_ptr<const CompiledGrammar>> Compile(const GrammarSource& source,
                                                                 WorkCheck check);

 private:
  // Returns the grammar, or the error in `source`. Throws if xgrammar finds one.
  absl::StatusOr<xgrammar::CompiledGrammar> Build(const GrammarSource& source);

  const xgrammar::TokenizerInfo tokenizer_;
  const std::shared_ptr<grammar::TokenScanner> scanner_;
  xgrammar::GrammarCompiler compiler_;
  // This holds every grammar that is alive.
  const std::shared_ptr<SharedReservation> reservation_;
  absl::Mutex mutex_;
  MemoryReservation rule_cache_memory_ ABSL_GUARDED_BY(mutex_);
};

// Returns a constraint at the start of `grammar`, whose matchers reserve memory from `budget`.
std::shared_ptr<Constraint> StartConstraint(std::shared_ptr<const CompiledGrammar> grammar,
                                            MemoryBudget& budget);

// Returns `status` with `context` before its message. If it is INVALID_ARGUMENT, its message is
// xgrammar's, which may quote a user's text, and so is shortened and made valid UTF-8.
absl::Status ExplainXgrammarError(const absl::Status& status, std::string_view context);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_COMPILED_GRAMMAR_H_
