// Reads generation_config.json, tokenizer.json and the chat template, and the flags that override
// them.
#include "coordinator/model_text.h"

#include <algorithm>
#include <string>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "base/file.h"
#include "base/json.h"
#include "base/status.h"
#include "coordinator/generation_flags.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

// This limit is generous because Gemma 3 lists six thousand added tokens in tokenizer_config.json.
constexpr size_t kMaxTokenizerConfigBytes = 64 << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Returns the defaults for requests: the model's own, as the flags change them.
absl::StatusOr<GenerationConfig> LoadSamplingDefaults(const ModelFiles& files,
                                                      const CoordinatorOptions& options,
                                                      std::string_view config_json) {
  ASSIGN_OR_RETURN(const auto text, files.ReadIfPresent("generation_config.json", kMaxConfigBytes));
  ASSIGN_OR_RETURN(GenerationConfig defaults,
                   ParseGenerationConfig(config_json, text.value_or("{}")));
  ASSIGN_OR_RETURN(const auto warnings, ApplyGenerationFlags(options, defaults));
  for (const std::string& warning : warnings) LOG(WARNING) << warning;
  return defaults;
}

// Loads the tokenizer, and works out which token ids are valid and which may be sampled.
// `model.defaults` must have been loaded.
absl::Status LoadVocabulary(const ModelFiles& files, const CoordinatorOptions& options,
                            const ModelConfig& config, ServedModel& model) {
  ASSIGN_OR_RETURN(const auto tokenizer, files.ReadIfPresent("tokenizer.json", kMaxTokenizerBytes));
  int vocab_size = config.vocab_size;
  if (tokenizer) {
    ASSIGN_OR_RETURN(model.tokenizer, Tokenizer::FromJson(*tokenizer));
    vocab_size = std::min(vocab_size, model.tokenizer->size());
    if (vocab_size == 0) return Invalid("tokenizer.json has no tokens");
    for (TokenId id = 0; id < vocab_size; ++id) {
      if (!model.tokenizer->Has(id)) model.unused_ids.push_back(id);
    }
  } else if (options.load_format != "dummy") {
    return Invalid(files.pinned().model,
                   " has no tokenizer.json, the only kind of tokenizer that "
                   "is supported; transformers' save_pretrained writes one");
  }
  model.info.set_vocab_size(vocab_size);
  model.unsampled_ids.insert(model.unused_ids.begin(), model.unused_ids.end());
  for (TokenId id : model.defaults.suppressed_ids) {
    if (id >= 0 && id < vocab_size) model.unsampled_ids.insert(id);
  }
  for (TokenId id : model.defaults.eos_token_ids) {
    if (id >= 0 && id < vocab_size) model.info.add_eos_token_ids(id);
  }
  return absl::OkStatus();
}

// Returns the template that --chat-template gives. As in vLLM, the flag holds either a path or the
// template itself.
absl::StatusOr<std::string> ReadTemplateFlag(const std::string& flag) {
  if (!Exists(flag) && (absl::StrContains(flag, "{{") || absl::StrContains(flag, "{%")))
    return flag;
  ASSIGN_OR_RETURN(std::string text, ReadFile(flag, jinja::kMaxTemplateBytes));
  // A byte order mark that an editor added would otherwise begin every prompt.
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (!absl::StrContains(text, "messages"))
    return Invalid(flag, " is no chat template: it never names `messages`");
  return text;
}

// Loads the template from --chat-template if that is given, and otherwise from the model's files.
absl::StatusOr<ChatTemplate> LoadTemplate(const ModelFiles& files,
                                          const CoordinatorOptions& options) {
  const auto read = [&files](const char* name, size_t limit, std::string& out) -> absl::Status {
    ASSIGN_OR_RETURN(const auto text, files.ReadIfPresent(name, limit));
    out = text.value_or("");
    return absl::OkStatus();
  };
  ChatTemplate::Files texts{.default_variables = options.default_chat_template_kwargs};
  RETURN_IF_ERROR(read("tokenizer_config.json", kMaxTokenizerConfigBytes, texts.tokenizer_config));
  if (!options.chat_template.empty()) {
    ASSIGN_OR_RETURN(texts.main, ReadTemplateFlag(options.chat_template));
  } else {
    RETURN_IF_ERROR(read("chat_template.jinja", jinja::kMaxTemplateBytes, texts.main));
    if (!texts.main.empty())
      RETURN_IF_ERROR(read("additional_chat_templates/tool_use.jinja", jinja::kMaxTemplateBytes,
                           texts.tool_use));
  }
  return ChatTemplate::Load(std::move(texts));
}

// Loads the chat template, and chooses the parsers for tool calls and reasoning. A bad template is
// an error only if a flag gave the template or its variables.
absl::Status LoadChat(const ModelFiles& files, const CoordinatorOptions& options,
                      ServedModel& model) {
  model.chat_template = LoadTemplate(files, options);
  if (!options.chat_template.empty())
    RETURN_IF_ERROR(Annotate(model.chat_template.status(), "--chat-template"));
  if (!options.default_chat_template_kwargs.empty()) RETURN_IF_ERROR(model.chat_template.status());
  LOG_IF(WARNING, !model.chat_template.ok() && !absl::IsNotFound(model.chat_template.status()))
      << model.chat_template.status().message()
      << "; chats are refused unless --chat-template gives another";
  const AnswerFormat& answer_format = model.answer_format;
  ASSIGN_OR_RETURN(
      model.answer_format,
      ChooseAnswerFormat(options.tool_call_parser, options.reasoning_parser,
                         model.chat_template.ok() ? model.chat_template->source() : ""));
  v1::ModelInfo& info = model.info;
  info.set_has_chat_template(model.chat_template.ok());
  info.set_tool_call_parser(answer_format.tools != nullptr ? answer_format.tools->name : "none");
  info.set_reasoning_parser(answer_format.reasoning != nullptr ? answer_format.reasoning->name
                                                               : "none");
  LOG_IF(INFO, model.chat_template.ok()) << "chat: --tool-call-parser " << info.tool_call_parser()
                                         << " --reasoning-parser " << info.reasoning_parser();
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadTextProcessing(const ModelFiles& files, const CoordinatorOptions& options,
                                std::string_view config_json, const ModelConfig& config,
                                ServedModel& model) {
  ASSIGN_OR_RETURN(model.defaults, LoadSamplingDefaults(files, options, config_json));
  RETURN_IF_ERROR(LoadVocabulary(files, options, config, model));
  return LoadChat(files, options, model);
}

}  // namespace shardwell
