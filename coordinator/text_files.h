// Reads the tokenizer's files and the chat templates of a checkpoint, wherever transformers and its
// processors save them.
#ifndef SHARDWELL_COORDINATOR_TEXT_FILES_H_
#define SHARDWELL_COORDINATOR_TEXT_FILES_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/model_files.h"
#include "text/tokenizer/tokenizer_config.h"

namespace shardwell {

// The sources of a checkpoint's chat templates. Each may be empty.
struct TemplateSources {
  std::string main;
  std::string tool_use;  // A separate template for conversations that have tools.
};

struct TextFiles {
  // Which files to read, and how.
  struct Options {
    bool use_tokenizer_class = true;
    bool read_templates = true;
  };

  // Fails if a file that may exist cannot be had, or if the tokenizer's config is malformed.
  static absl::StatusOr<TextFiles> Read(const ModelFiles& files, const Options& options);

  std::optional<std::string> tokenizer_json;
  TokenizerConfig tokenizer_config;
  // This is an error if the templates are malformed, which need not stop a server.
  absl::StatusOr<TemplateSources> templates = TemplateSources();
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_TEXT_FILES_H_
