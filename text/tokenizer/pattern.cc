// Wraps PCRE2, with its JIT compiler where that is available.
#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/strings/str_replace.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// The memory that PCRE2 writes while it matches. Each thread keeps one, since most texts are a
// single word and allocating would dominate.
struct MatchScratch {
  MatchScratch() {
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    // The default limit would refuse a long run of spaces, which takes one pass of backtracking.
    pcre2_set_match_limit(context.get(), std::numeric_limits<int32_t>::max());
  }

  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;
  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  // The JIT's stack starts at 32 KiB, and may grow to 256 MiB.
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(size_t{32} << 10, size_t{256} << 20, nullptr),
                               pcre2_jit_stack_free};
};

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view source, bool literal) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE), &error,
                    &offset, nullptr);
  if (code == nullptr) return Invalid("pattern `", source, "`: ", ErrorText(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, the interpreter runs.
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

absl::StatusOr<Pattern> Pattern::Regex(std::string_view expression) {
  // PCRE2's \s also matches U+180E, which current Unicode does not count as white space. The first
  // pair keeps an escaped backslash from being read as the start of \s.
  return Compile(absl::StrReplaceAll(expression, {{R"(\\)", R"(\\)"},
                                                  {R"(\s)", R"(\p{White_Space})"},
                                                  {R"(\S)", R"(\P{White_Space})"}}),
                 /*literal=*/false);
}

absl::StatusOr<Pattern> Pattern::Literal(std::string_view text) {
  if (text.empty()) return Invalid("an empty pattern is not supported");
  return Compile(text, /*literal=*/true);
}

absl::StatusOr<Pattern> Pattern::FromComponent(const Json& component) {
  const Json* pattern = Find(component, "pattern");
  if (pattern == nullptr) return Invalid("`pattern` is missing");
  const bool literal = Find(*pattern, "String") != nullptr;
  std::string source;
  RETURN_IF_ERROR(RequireField(*pattern, literal ? "String" : "Regex", &source));
  return literal ? Literal(source) : Regex(source);
}

absl::StatusOr<std::vector<Pattern::Match>> Pattern::FindAll(std::string_view text) const {
  thread_local const MatchScratch scratch;
  std::vector<Match> matches;
  for (size_t at = 0; at < text.size(); at = matches.back().end) {
    const int result =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, scratch.data.get(), scratch.context.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) return Invalid("the tokenizer cannot split this text: ", ErrorText(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.data.get());
    matches.push_back({bounds[0], bounds[1]});
  }
  return matches;
}

}  // namespace shardwell
