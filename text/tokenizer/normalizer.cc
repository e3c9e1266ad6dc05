// Builds one function for each component of the normalizer.
#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "base/utf8.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"

namespace shardwell {
namespace {

using CodePoints = Scratch<std::vector<utf8proc_int32_t>>;
using Step = Normalizer::Step;

constexpr size_t kMaxCharacterBytes = 4;

int CombiningClass(utf8proc_int32_t c) { return utf8proc_get_property(c)->combining_class; }

// Appends `text` in a Unicode normal form: decomposes it, sorts each run of combining marks, and
// composes it again if `options` say so. utf8proc_map is not used, because its sort is quadratic in
// a long run of marks.
absl::Status AppendNormalForm(std::string_view text, utf8proc_option_t options, ScratchMeter& meter,
                              CodePoints& points, ScratchText& out) {
  points->clear();
  // The longest decomposition has 18 code points.
  std::array<utf8proc_int32_t, 32> decomposition{};
  for (size_t at = 0; at < text.size(); at += CharacterBytes(text[at])) {
    const auto point = static_cast<utf8proc_int32_t>(FirstCodePoint(text.substr(at)));
    const auto count = utf8proc_decompose_char(point, decomposition.data(), decomposition.size(),
                                               options, nullptr);
    RETURN_IF_ERROR(points.MakeRoom(count));
    points->insert(points->end(), decomposition.begin(), decomposition.begin() + count);
  }
  const auto is_starter = [](utf8proc_int32_t c) { return CombiningClass(c) == 0; };
  for (auto end = points->begin(); end != points->end();) {
    const auto begin = std::find_if_not(end, points->end(), is_starter);
    end = std::find_if(begin, points->end(), is_starter);
    ScratchCharge sort_buffer(meter);
    RETURN_IF_ERROR(sort_buffer.Resize((end - begin) * sizeof(utf8proc_int32_t)));
    std::ranges::stable_sort(begin, end, {}, CombiningClass);
  }
  points->resize(utf8proc_normalize_utf32(points->data(), std::ssize(*points), options));
  for (const utf8proc_int32_t point : *points) {
    RETURN_IF_ERROR(out.MakeRoom(kMaxCharacterBytes));
    AppendUtf8(point, *out);
  }
  return absl::OkStatus();
}

// Writes `text` in a normal form. ASCII is in every form, and never combines with what is before
// it, so only each run of other characters is converted, together with the character before it.
absl::Status NormalizeUnicode(utf8proc_option_t options, std::string_view text, ScratchMeter& meter,
                              ScratchText& out) {
  RETURN_IF_ERROR(out.MakeRoom(text.size() + kMaxCharacterBytes));
  CodePoints points(meter);
  for (auto at = text.begin(); at != text.end();) {
    auto begin = std::find_if_not(at, text.end(), absl::ascii_isascii);
    const auto end = std::find_if(begin, text.end(), absl::ascii_isascii);
    if (begin != at) --begin;
    RETURN_IF_ERROR(Append({at, begin}, out));
    RETURN_IF_ERROR(AppendNormalForm({begin, end}, options, meter, points, out));
    at = end;
  }
  return absl::OkStatus();
}

// Writes `text` with each match of `pattern` replaced by `content`.
absl::Status Replace(const Pattern& pattern, const std::string& content, std::string_view text,
                     ScratchMeter& meter, ScratchText& out) {
  RETURN_IF_ERROR(out.MakeRoom(text.size()));
  size_t at = 0;
  RETURN_IF_ERROR(pattern.ForEachMatch(text, meter, [&](Pattern::Match match) {
    RETURN_IF_ERROR(Append(text.substr(at, match.begin - at), out));
    at = match.end;
    return Append(content, out);
  }));
  return Append(text.substr(at), out);
}

absl::Status Prepend(const std::string& content, std::string_view text, ScratchMeter& /*meter*/,
                     ScratchText& out) {
  if (text.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(out.MakeRoom(content.size() + text.size()));
  out->append(content).append(text);
  return absl::OkStatus();
}

absl::StatusOr<Step> MakeStep(const Component& component) {
  const std::string& type = component.type;
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const auto options = static_cast<utf8proc_option_t>(
        UTF8PROC_STABLE | (type[2] == 'K' ? UTF8PROC_COMPAT : 0) |
        (type.back() == 'C' ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
    return Step{.apply = std::bind_front(NormalizeUnicode, options)};
  }
  std::string content;
  if (type == "Prepend") {
    RETURN_IF_ERROR(RequireField(component.json, "prepend", &content));
    return Step{.apply = std::bind_front(Prepend, content), .prepends = true};
  }
  if (type == "Replace") {
    ASSIGN_OR_RETURN(const Pattern pattern, Pattern::FromComponent(component.json));
    RETURN_IF_ERROR(RequireField(component.json, "content", &content));
    return Step{.apply = std::bind_front(Replace, pattern, content),
                .is_local = pattern.is_one_character() && CountCharacters(content) <= 1};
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

absl::Status Normalizer::Apply(std::string_view text, bool is_excerpt, ScratchMeter& meter,
                               absl::FunctionRef<absl::Status(std::string_view)> use) const {
  // Each step reads one of these, which is then freed, and writes the other.
  std::array<std::optional<ScratchText>, 2> buffers;
  int next = 0;
  for (const Step& step : steps_) {
    if (is_excerpt && step.prepends) continue;
    ScratchText& out = buffers[next].emplace(meter);
    RETURN_IF_ERROR(step.apply(text, meter, out));
    text = *out;
    next = 1 - next;
    buffers[next].reset();
  }
  return use(text);
}

bool Normalizer::is_local() const { return std::ranges::all_of(steps_, &Step::is_local); }

}  // namespace shardwell
