// Builds one function for each component of the pre-tokenizer.
#include "text/tokenizer/pre_tokenizer.h"

#include <cstdint>
#include <utility>

#include "absl/strings/str_replace.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"

namespace shardwell {
namespace {

using Words = PreTokenizer::Words;
using Step = PreTokenizer::Step;

constexpr std::string_view kGpt2WordPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Says what a split does with each delimiter, as `behavior` does in tokenizer.json.
enum class Behavior : uint8_t { kRemoved, kIsolated, kWithPrevious, kWithNext, kContiguous };

// A step that splits text at the matches of a pattern.
struct Splitter {
  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  // Whether the delimiters are the text between the matches, instead of the matches.
  bool invert = false;

  // Returns whether a span of text is appended to the preceding word instead of starting a new one.
  bool JoinsPreviousWord(bool previous_is_delimiter, bool is_delimiter) const {
    switch (behavior) {
      case Behavior::kWithPrevious:
        return is_delimiter && !previous_is_delimiter;
      case Behavior::kWithNext:
        return previous_is_delimiter && !is_delimiter;
      case Behavior::kContiguous:
        return previous_is_delimiter == is_delimiter;
      default:
        return false;
    }
  }

  absl::Status operator()(std::string_view text, bool /*starts_text*/, Words& out) const {
    ASSIGN_OR_RETURN(const auto matches, pattern.FindAll(text));
    size_t at = 0;
    bool previous_is_delimiter = false;
    const auto emit_until = [&](size_t end, bool is_delimiter) {
      if (end == at) return;
      if (at > 0 && JoinsPreviousWord(previous_is_delimiter, is_delimiter)) {
        out.back().append(text.substr(at, end - at));
      } else if (!is_delimiter || behavior != Behavior::kRemoved) {
        out.emplace_back(text.substr(at, end - at));
      }
      at = end;
      previous_is_delimiter = is_delimiter;
    };
    for (const Pattern::Match& match : matches) {
      emit_until(match.begin, invert);
      emit_until(match.end, !invert);
    }
    emit_until(text.size(), invert);
    return absl::OkStatus();
  }
};

absl::StatusOr<Step> MakeSplit(const Json& json) {
  constexpr std::pair<std::string_view, Behavior> kBehaviors[] = {
      {"Removed", Behavior::kRemoved},
      {"Isolated", Behavior::kIsolated},
      {"MergedWithPrevious", Behavior::kWithPrevious},
      {"MergedWithNext", Behavior::kWithNext},
      {"Contiguous", Behavior::kContiguous}};
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::FromComponent(json));
  std::string behavior_name;
  bool invert = false;
  RETURN_IF_ERROR(RequireField(json, "behavior", &behavior_name));
  RETURN_IF_ERROR(ReadField(json, "invert", &invert));
  for (const auto& [name, behavior] : kBehaviors) {
    if (name == behavior_name) return Splitter{pattern, behavior, invert};
  }
  return Invalid("split behavior `", behavior_name, "` is not supported");
}

absl::StatusOr<Step> MakeDigits(const Json& json) {
  bool individual = false;
  RETURN_IF_ERROR(ReadField(json, "individual_digits", &individual));
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Regex(individual ? R"(\p{N})" : R"(\p{N}+)"));
  return Splitter{pattern};
}

absl::StatusOr<Step> MakeByteLevel(const Json& json) {
  bool add_prefix_space = true;
  bool use_regex = true;
  RETURN_IF_ERROR(ReadField(json, "add_prefix_space", &add_prefix_space));
  RETURN_IF_ERROR(ReadField(json, "use_regex", &use_regex));
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Regex(kGpt2WordPattern));
  return [add_prefix_space, use_regex, split = Splitter{pattern}](std::string_view piece,
                                                                  bool starts_text, Words& out) {
    std::string text = absl::StrCat(add_prefix_space && !piece.starts_with(' ') ? " " : "", piece);
    const size_t first = out.size();
    if (use_regex) {
      RETURN_IF_ERROR(split(text, starts_text, out));
    } else {
      out.push_back(std::move(text));
    }
    for (size_t i = first; i < out.size(); ++i) out[i] = ToByteLevel(out[i]);
    return absl::OkStatus();
  };
}

absl::StatusOr<Step> MakeMetaspace(const Json& json) {
  MetaspaceOptions options;
  RETURN_IF_ERROR(options.Read(json));
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Literal(options.replacement));
  return [options, split = Splitter{pattern, Behavior::kWithNext}](std::string_view piece,
                                                                   bool starts_text, Words& out) {
    std::string text = absl::StrReplaceAll(piece, {{" ", options.replacement}});
    const bool prepend =
        options.prepend_scheme == "always" || (options.prepend_scheme == "first" && starts_text);
    if (prepend && !text.starts_with(options.replacement)) text.insert(0, options.replacement);
    if (options.split) return split(text, starts_text, out);
    out.push_back(std::move(text));
    return absl::OkStatus();
  };
}

absl::StatusOr<Step> MakeStep(const Component& component) {
  if (component.type == "ByteLevel") return MakeByteLevel(component.json);
  if (component.type == "Split") return MakeSplit(component.json);
  if (component.type == "Digits") return MakeDigits(component.json);
  if (component.type == "Metaspace") return MakeMetaspace(component.json);
  return Unsupported("pre-tokenizer", component);
}

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::FromJson(const Json* json) {
  std::vector<Component> components;
  RETURN_IF_ERROR(FlattenComponents(json, "pretokenizers", components));
  PreTokenizer pre_tokenizer;
  for (const Component& component : components) {
    ASSIGN_OR_RETURN(pre_tokenizer.steps_.emplace_back(), MakeStep(component));
  }
  return pre_tokenizer;
}

absl::StatusOr<Words> PreTokenizer::Split(std::string_view text, bool starts_text) const {
  Words words = {std::string(text)};
  for (const Step& step : steps_) {
    Words next;
    for (size_t i = 0; i < words.size(); ++i) {
      RETURN_IF_ERROR(step(words[i], starts_text && i == 0, next));
    }
    words = std::move(next);
  }
  return words;
}

}  // namespace shardwell
