// Runs xgrammar's compiler under a meter, turns its exceptions and warnings into statuses, and
// defines the hooks that it calls.
#include "text/grammar/compiled_grammar.h"

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/grammar/answer_tag.h"

namespace shardwell {
namespace {

// xgrammar only logs a warning for what it leaves unenforced. LogMessageImpl stores the latest
// here.
thread_local std::string last_warning;

// Parses a structural tag, and leaves any warning in `last_warning`. Throws on an error, as the
// rest of xgrammar does.
xgrammar::Grammar ParseTag(const std::string& tag) {
  last_warning.clear();
  auto parsed = xgrammar::Grammar::FromStructuralTag(tag);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&parsed)) {
    throw std::runtime_error(std::visit([](const auto& one) { return one.what(); }, *error));
  }
  return std::get<xgrammar::Grammar>(std::move(parsed));
}

using ExternalRules = std::map<std::string, std::shared_ptr<const xgrammar::ExternalRule>>;

// The rules that FindExternalRule hands out while this thread compiles a grammar.
thread_local const ExternalRules* external_rules = nullptr;

}  // namespace

CompiledGrammar::CompiledGrammar(xgrammar::CompiledGrammar grammar, int64_t bytes,
                                 std::shared_ptr<SharedReservation> reservation)
    : grammar_(std::move(grammar)), bytes_(bytes), reservation_(std::move(reservation)) {
  reservation_->Add(bytes_);
}

XgrammarCompiler::XgrammarCompiler(const GrammarCompiler::Vocabulary& vocabulary,
                                   int64_t rule_cache_bytes, MemoryBudget& budget)
    : tokenizer_(vocabulary.tokens, xgrammar::VocabType::RAW, std::nullopt, vocabulary.stop_tokens),
      scanner_(grammar::MakeTokenScanner(tokenizer_)),
      compiler_(tokenizer_,
                /*max_threads=*/1, /*cache_enabled=*/true, rule_cache_bytes),
      reservation_(std::make_shared<SharedReservation>(budget)),
      rule_cache_memory_(budget) {}

absl::StatusOr<std::shared_ptr<const CompiledGrammar>> XgrammarCompiler::Compile(
    const GrammarSource& source, WorkCheck check) {
  absl::StatusOr<xgrammar::CompiledGrammar> compiled;
  const absl::StatusOr<WorkUsage> usage = RunMetered([&] { compiled = Build(source); }, check);
  {
    const absl::MutexLock lock(mutex_);
    rule_cache_memory_.Resize(compiler_.GetCacheSizeBytes());
  }
  RETURN_IF_ERROR(ExplainXgrammarError(
      usage.status(), source.output.grammar ? "the grammar cannot be used"
                                            : "the schema or pattern cannot be used"));
  RETURN_IF_ERROR(compiled.status());
  // All that the compilation allocated and did not free belongs to the grammar.
  return std::make_shared<const CompiledGrammar>(*std::move(compiled), usage->bytes, reservation_);
}

absl::StatusOr<xgrammar::CompiledGrammar> XgrammarCompiler::Build(const GrammarSource& source) {
  ASSIGN_OR_RETURN(grammar::AnswerTag tag, grammar::BuildAnswerTag(source));
  const xgrammar::Grammar parsed = ParseTag(tag.json);
  if (!last_warning.empty())
    return ExplainXgrammarError(Invalid(last_warning), "the grammar cannot be enforced in full");
  ExternalRules rules;
  for (auto& [name, automaton] : tag.automata)
    rules[name] = grammar::MakeAutomatonRule(std::move(automaton), scanner_);
  external_rules = &rules;
  const absl::Cleanup forget = [] { external_rules = nullptr; };
  return compiler_.CompileGrammar(parsed);
}

absl::Status ExplainXgrammarError(const absl::Status& status, std::string_view context) {
  constexpr size_t kMaxBytes = 400;
  if (!absl::IsInvalidArgument(status)) return Annotate(status, context);
  return Invalid(context, ": ",
                 ToValidUtf8(absl::StripAsciiWhitespace(status.message().substr(0, kMaxBytes))));
}

}  // namespace shardwell

// third_party/xgrammar.BUILD leaves these hooks for its user to define. They log nothing, since a
// message may contain a user's text.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& message) {
  shardwell::last_warning = message;
}

// Where an output format and the tools use the same rule, xgrammar adds a suffix to one's name.
std::shared_ptr<const ExternalRule> FindExternalRule(const std::string& name) {
  const auto found = shardwell::external_rules->find(name.substr(0, name.find('_')));
  return found != shardwell::external_rules->end() ? found->second : nullptr;
}

void CountWork() { shardwell::CountWork(); }
void PauseMeter() { shardwell::PauseMeter(); }
void ResumeMeter() { shardwell::ResumeMeter(); }

}  // namespace xgrammar
