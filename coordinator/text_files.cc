#include "coordinator/text_files.h"

#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/tokenizer/tokenizer.h"

namespace shardwell {
namespace {

// This limit is generous because Gemma 3 lists six thousand added tokens in tokenizer_config.json.
constexpr size_t kMaxFileBytes = 64 << 20;
constexpr char kConfigFile[] = "tokenizer_config.json";
constexpr char kTemplateFile[] = "chat_template.jinja";
constexpr char kProcessorFile[] = "chat_template.json";

using OptionalText = absl::StatusOr<std::optional<std::string>>;

// Parses what was read of the file `name`. Returns null if the file is absent or empty.
absl::StatusOr<Json> ParseFile(const OptionalText& text, std::string_view name) {
  RETURN_IF_ERROR(text.status());
  const std::string contents(WithoutByteOrderMark(text->value_or("")));
  if (absl::StripAsciiWhitespace(contents).empty()) return Json();
  absl::StatusOr<Json> json = ParseJson(contents);
  RETURN_IF_ERROR(Annotate(json.status(), name));
  return json;
}

absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const ModelFiles& files, const Json& main,
                                                    bool use_class) {
  const auto read_legacy = [&](const char* name) -> absl::StatusOr<Json> {
    if (!TokenizerConfig::NeedsLegacyFiles(main)) return Json();
    return ParseFile(files.ReadRareFile(name, kMaxFileBytes), name);
  };
  ASSIGN_OR_RETURN(const Json special_tokens_map, read_legacy("special_tokens_map.json"));
  ASSIGN_OR_RETURN(const Json added_tokens, read_legacy("added_tokens.json"));
  return TokenizerConfig::Read({main, special_tokens_map, added_tokens}, use_class);
}

// Reads the member `chat_template` of a file, which is one template or a list of named ones.
absl::Status ReadTemplateMember(const Json& file, TemplateSources& sources) {
  const Json& templates = MemberOrNull(file, "chat_template");
  if (templates.is_object()) {
    RETURN_IF_ERROR(ReadField(templates, "default", &sources.main));
    return ReadField(templates, "tool_use", &sources.tool_use);
  }
  if (!templates.is_array()) return ReadField(file, "chat_template", &sources.main);
  for (const Json& entry : templates.get_array()) {
    std::string name;
    RETURN_IF_ERROR(RequireField(entry, "name", &name));
    if (name != "default" && name != "tool_use") continue;
    RETURN_IF_ERROR(
        RequireField(entry, "template", name == "default" ? &sources.main : &sources.tool_use));
  }
  return absl::OkStatus();
}

// Sets `out.templates` from the first file that has a template. The returned error is for a file
// that cannot be had.
absl::Status ReadTemplates(const ModelFiles& files, const Json& tokenizer_config, TextFiles& out) {
  const auto read = [&files](const char* name) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const auto text, files.ReadRareFile(name, kMaxFileBytes));
    return std::string(WithoutByteOrderMark(text.value_or("")));
  };
  TemplateSources sources;
  absl::Status malformed;
  ASSIGN_OR_RETURN(sources.main, read(kTemplateFile));
  if (sources.main.empty()) {
    malformed = Annotate(ReadTemplateMember(tokenizer_config, sources), kConfigFile);
  }
  if (sources.main.empty() && malformed.ok()) {
    ASSIGN_OR_RETURN(const std::string text, read(kProcessorFile));
    const absl::StatusOr<Json> json = ParseFile(text, kProcessorFile);
    malformed =
        json.ok() ? Annotate(ReadTemplateMember(*json, sources), kProcessorFile) : json.status();
  }
  if (sources.main.empty() && malformed.ok()) {
    // Chat is left off only if each file that could have a template is known to be absent. Only a
    // processor saves kProcessorFile, and it then puts its class in the tokenizer's config.
    RETURN_IF_ERROR(files.ReadIfPresent(kTemplateFile, kMaxFileBytes).status());
    if (Find(tokenizer_config, "processor_class") == nullptr) return absl::OkStatus();
    return files.ReadIfPresent(kProcessorFile, kMaxFileBytes).status();
  }
  ASSIGN_OR_RETURN(std::string tool_use, read("additional_chat_templates/tool_use.jinja"));
  if (!tool_use.empty()) sources.tool_use = std::move(tool_use);
  out.templates = std::move(sources);
  if (!malformed.ok()) out.templates = malformed;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TextFiles> TextFiles::Read(const ModelFiles& files, const Options& options) {
  TextFiles read;
  ASSIGN_OR_RETURN(const Json main,
                   ParseFile(files.ReadIfPresent(kConfigFile, kMaxFileBytes), kConfigFile));
  ASSIGN_OR_RETURN(read.tokenizer_config,
                   ReadTokenizerConfig(files, main, options.use_tokenizer_class));
  if (options.read_templates) RETURN_IF_ERROR(ReadTemplates(files, main, read));
  // This comes last, because ReadRareFile takes it as a sign that the other files were asked for.
  ASSIGN_OR_RETURN(read.tokenizer_json, files.ReadIfPresent("tokenizer.json", kMaxTokenizerBytes));
  return read;
}

}  // namespace shardwell
