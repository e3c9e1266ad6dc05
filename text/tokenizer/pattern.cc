// Wraps PCRE2, with its JIT compiler where that is available.
#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/strings/str_replace.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// The memory that PCRE2 writes while it matches. Each thread keeps one, since most texts are a
// single word and allocating would dominate.
struct MatchScratch {
  MatchScratch() {
    // The default limit would refuse a long run of spaces, which takes one pass of backtracking.
    pcre2_set_match_limit(context.get(), std::numeric_limits<int32_t>::max());
  }

  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

// The stack on which the JIT's code backtracks while it searches one text. At first that is 32 KiB
// of the thread's own stack, which is enough unless a group is repeated very many times.
class JitStack {
 public:
  explicit JitStack(ScratchMeter& meter) : charge_(meter) {}

  pcre2_jit_stack* get() const { return stack_.get(); }
  bool can_grow() const { return bytes_ < kMaxBytes; }

  absl::Status Grow() {
    stack_.reset();
    bytes_ = std::max(kMinBytes, 4 * bytes_);
    RETURN_IF_ERROR(charge_.Resize(bytes_));
    stack_.reset(pcre2_jit_stack_create(bytes_, bytes_, nullptr));
    if (stack_ != nullptr) return absl::OkStatus();
    return absl::ResourceExhaustedError("there is no memory to split this text; try again later");
  }

 private:
  static constexpr size_t kMinBytes = size_t{256} << 10;
  static constexpr size_t kMaxBytes = size_t{256} << 20;

  ScratchCharge charge_;
  size_t bytes_ = 0;
  Owned<pcre2_jit_stack> stack_{nullptr, pcre2_jit_stack_free};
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
  pattern.is_one_character_ = literal && CountCharacters(source) == 1;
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

absl::Status Pattern::ForEachMatch(std::string_view text, ScratchMeter& meter,
                                   absl::FunctionRef<absl::Status(Match)> visit) const {
  thread_local const MatchScratch scratch;
  JitStack stack(meter);
  for (size_t at = 0; at < text.size();) {
    // `visit` may have used the scratch with another stack.
    pcre2_jit_stack_assign(scratch.context.get(), nullptr, stack.get());
    const int result =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, scratch.data.get(), scratch.context.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result == PCRE2_ERROR_JIT_STACKLIMIT && stack.can_grow()) {
      RETURN_IF_ERROR(stack.Grow());
      continue;
    }
    if (result < 0) return Invalid("the tokenizer cannot split this text: ", ErrorText(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.data.get());
    at = bounds[1];
    RETURN_IF_ERROR(visit({bounds[0], at}));
  }
  return absl::OkStatus();
}

}  // namespace shardwell
