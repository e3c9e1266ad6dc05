// Builds one function for each component of the normalizer.
#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"

namespace shardwell {
namespace {

int CombiningClass(utf8proc_int32_t c) { return utf8proc_get_property(c)->combining_class; }

// Converts `text` to a Unicode normal form: decomposes it, sorts each run of combining marks, and
// composes it again if `compose` is set. `compatible` selects the K forms. utf8proc_map is not
// used, because its sort is quadratic in a long run of marks.
void NormalizeUnicode(bool compatible, bool compose, std::string& text) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                     (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> code_points;
  // The longest decomposition has 18 code points.
  std::array<utf8proc_int32_t, 32> decomposition{};
  for (size_t at = 0; at < text.size(); at += CharacterBytes(text[at])) {
    const auto point =
        static_cast<utf8proc_int32_t>(FirstCodePoint(std::string_view(text).substr(at)));
    const auto count = utf8proc_decompose_char(point, decomposition.data(), decomposition.size(),
                                               options, nullptr);
    code_points.insert(code_points.end(), decomposition.begin(), decomposition.begin() + count);
  }
  const auto is_starter = [](utf8proc_int32_t c) { return CombiningClass(c) == 0; };
  for (auto end = code_points.begin(); end != code_points.end();) {
    const auto begin = std::find_if_not(end, code_points.end(), is_starter);
    end = std::find_if(begin, code_points.end(), is_starter);
    std::ranges::stable_sort(begin, end, {}, CombiningClass);
  }
  code_points.resize(
      utf8proc_normalize_utf32(code_points.data(), std::ssize(code_points), options));
  text.clear();
  for (utf8proc_int32_t point : code_points) AppendUtf8(point, text);
}

// Replaces each match of `pattern` in `text` by `content`.
absl::Status Replace(const Pattern& pattern, const std::string& content, std::string& text) {
  ASSIGN_OR_RETURN(const auto matches, pattern.FindAll(text));
  std::string replaced;
  size_t at = 0;
  for (const Pattern::Match& match : matches) {
    replaced.append(text, at, match.begin - at).append(content);
    at = match.end;
  }
  text = std::move(replaced.append(text, at));
  return absl::OkStatus();
}

absl::StatusOr<Normalizer::Step> MakeStep(const Component& component) {
  const std::string& type = component.type;
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return [compatible = type[2] == 'K', compose = type.back() == 'C'](std::string& text) {
      NormalizeUnicode(compatible, compose, text);
      return absl::OkStatus();
    };
  }
  std::string content;
  if (type == "Prepend") {
    RETURN_IF_ERROR(RequireField(component.json, "prepend", &content));
    return [content](std::string& text) {
      if (!text.empty()) text.insert(0, content);
      return absl::OkStatus();
    };
  }
  if (type == "Replace") {
    ASSIGN_OR_RETURN(const Pattern pattern, Pattern::FromComponent(component.json));
    RETURN_IF_ERROR(RequireField(component.json, "content", &content));
    return [pattern, content](std::string& text) { return Replace(pattern, content, text); };
  }
  return Unsupported("normalizer", component);
}

}  // namespace

absl::StatusOr<Normalizer> Normalizer::FromJson(const Json* json) {
  std::vector<Component> components;
  RETURN_IF_ERROR(FlattenComponents(json, "normalizers", components));
  Normalizer normalizer;
  for (const Component& component : components) {
    ASSIGN_OR_RETURN(normalizer.steps_.emplace_back(), MakeStep(component));
  }
  return normalizer;
}

absl::Status Normalizer::Apply(std::string& text) const {
  for (const Step& step : steps_) RETURN_IF_ERROR(step(text));
  return absl::OkStatus();
}

}  // namespace shardwell
