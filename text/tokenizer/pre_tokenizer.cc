// Builds one function for each component of the pre-tokenizer.
#include "text/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"

namespace shardwell {
namespace {

using Step = PreTokenizer::Step;
using Visit = PreTokenizer::Visit;
using Word = PreTokenizer::Word;

// Each step calls the next, so this bounds the depth of the stack.
constexpr size_t kMaxSteps = 64;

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

  absl::Status operator()(Word piece, ScratchMeter& meter, Visit visit) const {
    // The word from `begin` to `at` has not been visited yet, since the next span may join it.
    size_t begin = 0;
    size_t at = 0;
    bool previous_is_delimiter = false;
    const auto end_word = [&] {
      if (begin == at || (previous_is_delimiter && behavior == Behavior::kRemoved))
        return absl::OkStatus();
      return visit({piece.text.substr(begin, at - begin), piece.starts_text && begin == 0});
    };
    const auto add_span = [&](size_t end, bool is_delimiter) {
      if (end == at) return absl::OkStatus();
      if (!JoinsPreviousWord(previous_is_delimiter, is_delimiter)) {
        RETURN_IF_ERROR(end_word());
        begin = at;
      }
      at = end;
      previous_is_delimiter = is_delimiter;
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(pattern.ForEachMatch(piece.text, meter, [&](Pattern::Match match) {
      RETURN_IF_ERROR(add_span(match.begin, invert));
      return add_span(match.end, !invert);
    }));
    RETURN_IF_ERROR(add_span(piece.text.size(), invert));
    return end_word();
  }
};

absl::Status SpellAsBytes(Word piece, ScratchMeter& meter, Visit visit) {
  ScratchText text(meter);
  RETURN_IF_ERROR(text.MakeRoom(ByteLevelSize(piece.text)));
  AppendByteLevel(piece.text, *text);
  return visit({*text, piece.starts_text});
}

// Visits `piece` with `replacement` for each space. If `prepend` is set, it starts with one.
absl::Status ReplaceSpaces(const std::string& replacement, bool prepend, Word piece,
                           ScratchMeter& meter, Visit visit) {
  const size_t spaces = std::ranges::count(piece.text, ' ');
  ScratchText text(meter);
  RETURN_IF_ERROR(text.MakeRoom(piece.text.size() - spaces + (spaces + 1) * replacement.size()));
  for (const char byte : piece.text) {
    if (byte == ' ') {
      *text += replacement;
    } else {
      *text += byte;
    }
  }
  if (prepend && !text->starts_with(replacement)) text->insert(0, replacement);
  return visit({*text, piece.starts_text});
}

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
    if (name != behavior_name) continue;
    return Step{.split = Splitter{pattern, behavior, invert},
                .removes_text = behavior == Behavior::kRemoved};
  }
  return Invalid("split behavior `", behavior_name, "` is not supported");
}

absl::StatusOr<Step> MakeDigits(const Json& json) {
  bool individual = false;
  RETURN_IF_ERROR(ReadField(json, "individual_digits", &individual));
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Regex(individual ? R"(\p{N})" : R"(\p{N}+)"));
  return Step{.split = Splitter{pattern}};
}

absl::StatusOr<Step> MakeByteLevel(const Json& json) {
  bool add_prefix_space = true;
  bool use_regex = true;
  RETURN_IF_ERROR(ReadField(json, "add_prefix_space", &add_prefix_space));
  RETURN_IF_ERROR(ReadField(json, "use_regex", &use_regex));
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Regex(kGpt2WordPattern));
  const auto split = [add_prefix_space, use_regex, splitter = Splitter{pattern}](
                         Word piece, ScratchMeter& meter, Visit visit) {
    ScratchText prefixed(meter);
    if (add_prefix_space && !piece.text.starts_with(' ')) {
      RETURN_IF_ERROR(prefixed.MakeRoom(1 + piece.text.size()));
      piece.text = prefixed->append(" ").append(piece.text);
    }
    const auto spell = [&](Word word) { return SpellAsBytes(word, meter, visit); };
    return use_regex ? splitter(piece, meter, spell) : spell(piece);
  };
  return Step{.split = split, .spell = SpellAsBytes};
}

absl::StatusOr<Step> MakeMetaspace(const Json& json) {
  MetaspaceOptions options;
  RETURN_IF_ERROR(options.Read(json));
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Literal(options.replacement));
  const auto split = [options, splitter = Splitter{pattern, Behavior::kWithNext}](
                         Word piece, ScratchMeter& meter, Visit visit) {
    const bool prepend = options.prepend_scheme == "always" ||
                         (options.prepend_scheme == "first" && piece.starts_text);
    return ReplaceSpaces(options.replacement, prepend, piece, meter, [&](Word replaced) {
      return options.split ? splitter(replaced, meter, visit) : visit(replaced);
    });
  };
  return Step{.split = split,
              .spell = std::bind_front(ReplaceSpaces, options.replacement, /*prepend=*/false)};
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
  if (components.size() > kMaxSteps)
    return Invalid("the pre-tokenizer has more than ", kMaxSteps, " steps");
  PreTokenizer pre_tokenizer;
  for (const Component& component : components) {
    ASSIGN_OR_RETURN(pre_tokenizer.steps_.emplace_back(), MakeStep(component));
  }
  return pre_tokenizer;
}

bool PreTokenizer::removes_text() const { return std::ranges::any_of(steps_, &Step::removes_text); }

absl::Status PreTokenizer::RunSteps(size_t first, Step::Function Step::* function, Word piece,
                                    ScratchMeter& meter, Visit visit) const {
  if (first == steps_.size()) return visit(piece);
  const auto next = [&](Word word) { return RunSteps(first + 1, function, word, meter, visit); };
  const Step::Function& step = steps_[first].*function;
  return step ? step(piece, meter, next) : next(piece);
}

}  // namespace shardwell
