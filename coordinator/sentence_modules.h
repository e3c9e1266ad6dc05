// Reads the files in which sentence-transformers says what becomes of a model's hidden states.
#ifndef SHARDWELL_COORDINATOR_SENTENCE_MODULES_H_
#define SHARDWELL_COORDINATOR_SENTENCE_MODULES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"
#include "checkpoint/model_files.h"

namespace shardwell {

// What a checkpoint's modules.json lists after its transformer. It is empty if there is no such
// file.
struct SentenceModules {
  // Fails only if a file is malformed. Whether a module is supported is for the caller to say.
  static absl::StatusOr<SentenceModules> Read(const ModelFiles& files);

  // The mode of the Pooling module, as sentence-transformers names it, such as "lasttoken". Several
  // modes are joined with "+".
  std::optional<std::string> pooling_mode;
  bool has_normalize = false;
  // The tokens of a LogitScore module: the one for "not relevant" if it has one, and the one for
  // "relevant".
  std::vector<TokenId> label_tokens;
  // The types of any other modules.
  std::vector<std::string> others;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SENTENCE_MODULES_H_
