// Runs xgrammar's compiler under a meter, turns its exceptions and warnings into statuses, and
// defines the hooks that it calls.
#include "text/grammar/compiled_grammar.h"

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/utf8.h"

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

// Parses `source`. Returns nothing if xgrammar warns about a strict part.
std::optional<xgrammar::Grammar> ParseSource(const GrammarSource& source) {
  xgrammar::Grammar grammar = ParseTag(source.tag);
  if (last_warning.empty()) return grammar;
  // A warning does not say which part it is about, so each strict part is parsed alone.
  for (const std::string& part : source.strict_parts) {
    ParseTag(part);
    if (!last_warning.empty()) return std::nullopt;
  }
  return grammar;
}

}  // namespace

CompiledGrammar::CompiledGrammar(xgrammar::CompiledGrammar grammar, int64_t bytes,
                                 std::shared_ptr<SharedReservation> reservation)
    : grammar_(std::move(grammar)), bytes_(bytes), reservation_(std::move(reservation)) {
  reservation_->Add(bytes_);
}

XgrammarCompiler::XgrammarCompiler(const GrammarCompiler::Vocabulary& vocabulary,
                                   int64_t rule_cache_bytes, MemoryBudget& budget)
    : compiler_(xgrammar::TokenizerInfo(vocabulary.tokens, xgrammar::VocabType::RAW, std::nullopt,
                                        vocabulary.stop_tokens),
                /*max_threads=*/1, /*cache_enabled=*/true, rule_cache_bytes),
      reservation_(std::make_shared<SharedReservation>(budget)),
      rule_cache_memory_(budget) {}

absl::StatusOr<std::shared_ptr<const CompiledGrammar>> XgrammarCompiler::Compile(
    const GrammarSource& source, WorkCheck check) {
  std::optional<xgrammar::CompiledGrammar> compiled;
  const absl::StatusOr<WorkUsage> usage = RunMetered(
      [&] {
        if (const auto grammar = ParseSource(source)) compiled = compiler_.CompileGrammar(*grammar);
      },
      check);
  {
    const absl::MutexLock lock(mutex_);
    rule_cache_memory_.Resize(compiler_.GetCacheSizeBytes());
  }
  RETURN_IF_ERROR(ExplainXgrammarError(usage.status(), "the schema or pattern cannot be used"));
  if (!compiled) {
    return ExplainXgrammarError(Invalid(last_warning),
                                "the schema or pattern cannot be enforced in full");
  }
  // All that the compilation allocated and did not free belongs to the grammar.
  return std::make_shared<const CompiledGrammar>(*std::move(compiled), usage->bytes, reservation_);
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

void CountWork() { shardwell::CountWork(); }
void PauseMeter() { shardwell::PauseMeter(); }
void ResumeMeter() { shardwell::ResumeMeter(); }

}  // namespace xgrammar
