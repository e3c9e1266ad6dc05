// The stage of the tokenizer that splits text into words. BPE never merges across words.
#ifndef SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "text/tokenizer/scratch.h"

namespace shardwell {

// The `pre_tokenizer` of tokenizer.json. It supports ByteLevel, Split, Digits, Metaspace, and
// sequences of them. It is immutable, and so thread-safe.
class PreTokenizer {
 public:
  // A piece of text on its way through the steps. It is valid only during the call that gets it.
  struct Word {
    std::string_view text;
    // Whether it is at the very start of the tokenizer's input.
    bool starts_text = false;
  };
  // Takes the next word. An error ends the splitting.
  using Visit = absl::FunctionRef<absl::Status(Word)>;

  struct Step {
    using Function = std::function<absl::Status(Word piece, ScratchMeter& meter, Visit visit)>;
    // Visits the words of `piece`.
    Function split;
    // Visits `piece` as the step spells it, whole and with nothing added. It is null if the step
    // changes no character.
    Function spell;
    bool removes_text = false;
  };

  // Reads the stage. If `json` is null, each text is one word.
  static absl::StatusOr<PreTokenizer> FromJson(const Json* json);

  // Visits the words of `piece`, which must not be empty, one at a time.
  absl::Status Split(Word piece, ScratchMeter& meter, Visit visit) const {
    return RunSteps(0, &Step::split, piece, meter, visit);
  }

  // Visits `text` once, with its characters spelled as they are in words. Unless removes_text() is
  // true, the words of any text that contains `text` contain all these characters.
  absl::Status Spell(std::string_view text, ScratchMeter& meter, Visit visit) const {
    return RunSteps(0, &Step::spell, {text}, meter, visit);
  }
  bool removes_text() const;

 private:
  // Passes `piece` through this function of each step from `first` on.
  absl::Status RunSteps(size_t first, Step::Function Step::* function, Word piece,
                        ScratchMeter& meter, Visit visit) const;

  std::vector<Step> steps_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_PRE_TOKENIZER_H_
