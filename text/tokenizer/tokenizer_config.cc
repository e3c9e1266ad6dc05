// The rules here are those of transformers 5's AutoTokenizer, which the tests compare with.
#include "text/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

// The special tokens that every tokenizer may have, in the order in which they are added.
constexpr std::string_view kStandardNames[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                               "pad_token", "cls_token", "mask_token"};

// A class that transformers builds from the vocabulary alone, with its default special tokens.
struct TokenizerClass {
  std::string_view name;
  std::string_view bos_token;
  std::string_view eos_token;
};

constexpr std::string_view kSentencePieceClass = "LlamaTokenizer";
constexpr TokenizerClass kClasses[] = {{kSentencePieceClass, "<s>", "</s>"},
                                       {"GemmaTokenizer", "<bos>", "<eos>"},
                                       {"GPT2Tokenizer", "<|endoftext|>", "<|endoftext|>"},
                                       {"Qwen2Tokenizer", "", "<|endoftext|>"},
                                       {"Qwen3_5Tokenizer", "", "<|endoftext|>"}};

// The special tokens that the files have named so far.
struct SpecialTokens {
  // A token is absent here if a file has set it to null.
  std::map<std::string, std::optional<TokenDefinition>, std::less<>> named;
  std::vector<std::string> order;  // The keys of `named`, as the files have them.
  std::vector<TokenDefinition> unnamed;
  bool has_list = false;  // Whether a file has had a list of unnamed tokens, even an empty one.
};

// Returns whether `value`, in the field `name`, has the form of a token, and warns if it has not.
bool CheckIsToken(std::string_view name, const Json& value) {
  if (value.is_string() || value.is_object()) return true;
  LOG_FIRST_N(WARNING, 16) << "a special token in " << QuoteJson(name)
                           << " is skipped, because it is neither a string nor an object";
  return false;
}

absl::Status ReadNamedToken(std::string_view name, const Json& value, SpecialTokens& tokens) {
  if (!value.is_null() && !CheckIsToken(name, value)) return absl::OkStatus();
  const auto [entry, is_new] = tokens.named.insert_or_assign(std::string(name), std::nullopt);
  if (is_new) tokens.order.emplace_back(name);
  if (value.is_null()) return absl::OkStatus();
  const absl::StatusOr<TokenDefinition> token = TokenDefinition::FromJson(value, /*special=*/true);
  RETURN_IF_ERROR(AnnotateField(token.status(), name));
  entry->second = *token;
  entry->second->special = true;
  return absl::OkStatus();
}

// Reads the special tokens of tokenizer_config.json or special_tokens_map.json.
absl::Status ReadSpecialTokens(const Json& file, SpecialTokens& tokens) {
  if (file.is_null()) return absl::OkStatus();
  if (!file.is_object()) return Invalid("it must be a JSON object");
  for (const auto& [key, value] : file.get_object()) {
    const std::string_view name = key;
    // Other keys that end alike, such as `add_bos_token`, are options.
    if (std::ranges::count(kStandardNames, name) > 0 ||
        (name.ends_with("_token") && (value.is_string() || HasMember(value, "content")))) {
      RETURN_IF_ERROR(ReadNamedToken(name, value, tokens));
    }
  }
  const Json& extra = MemberOrNull(file, "extra_special_tokens");
  if (extra.is_object()) {
    for (const auto& [name, value] : extra.get_object()) {
      RETURN_IF_ERROR(ReadNamedToken(name, value, tokens));
    }
  }
  // The list's older name counts only if nothing has been listed yet.
  const char* list_key = extra.is_null() ? "additional_special_tokens" : "extra_special_tokens";
  const Json& list = MemberOrNull(file, list_key);
  if (list.is_null() || list.is_object() || (extra.is_null() && tokens.has_list)) {
    return absl::OkStatus();
  }
  tokens.has_list = true;
  for (const Json& value : AsList(list)) {
    if (!CheckIsToken(list_key, value)) continue;
    absl::StatusOr<TokenDefinition> token = TokenDefinition::FromJson(value, /*special=*/true);
    RETURN_IF_ERROR(AnnotateField(token.status(), list_key));
    tokens.unnamed.push_back(*std::move(token));
  }
  return absl::OkStatus();
}

// Copies the special tokens into `config`, the standard ones first.
void SetSpecialTokens(const SpecialTokens& tokens, TokenizerConfig& config) {
  std::vector<std::string_view> names(std::begin(kStandardNames), std::end(kStandardNames));
  names.insert(names.end(), tokens.order.begin(), tokens.order.end());
  for (const std::string_view name : names) {
    const auto entry = tokens.named.find(name);
    if (entry == tokens.named.end()) continue;
    const std::optional<TokenDefinition>& token = entry->second;
    if (token && config.named_tokens.emplace(name, token->content).second) {
      config.special_tokens.push_back(*token);
    }
  }
  config.special_tokens.insert(config.special_tokens.end(), tokens.unnamed.begin(),
                               tokens.unnamed.end());
}

absl::Status ReadAddedTokensDecoder(const Json& decoder, TokenizerConfig& config) {
  if (!decoder.is_object() && !IsEmpty(decoder)) return Invalid("it must be a JSON object");
  for (const auto& [key, value] : SortedMembers(decoder)) {
    TokenId id = 0;
    if (!absl::SimpleAtoi(key, &id)) return Invalid(QuoteJson(key), " is not a token id");
    absl::StatusOr<TokenDefinition> token = TokenDefinition::FromJson(*value, /*special=*/false);
    RETURN_IF_ERROR(AnnotateField(token.status(), key));
    config.added_tokens[id] = *std::move(token);
  }
  return absl::OkStatus();
}

// Reads added_tokens.json, which maps each token's text to its id. A token is special there if it
// has a standard name, or is among `listed`.
absl::Status ReadAddedTokensFile(const Json& file, const std::vector<TokenDefinition>& listed,
                                 TokenizerConfig& config) {
  if (!file.is_null() && !file.is_object()) return Invalid("it must be a JSON object");
  std::set<std::string_view> specials;
  for (const TokenDefinition& token : listed) specials.insert(token.content);
  for (const auto& [name, content] : config.named_tokens) {
    if (std::ranges::count(kStandardNames, name) > 0) specials.insert(content);
  }
  for (const auto& [content, value] : SortedMembers(file)) {
    TokenId id = 0;
    RETURN_IF_ERROR(ReadValue(*value, content, &id));
    const bool special = specials.contains(content);
    config.added_tokens[id] = {
        .content = std::string(content), .special = special, .normalized = !special};
  }
  return absl::OkStatus();
}

// Applies what the `tokenizer_class` of tokenizer_config.json implies.
absl::Status ReadClass(const Json& file, const SpecialTokens& tokens, TokenizerConfig& config) {
  std::string name;
  RETURN_IF_ERROR(ReadField(file, "tokenizer_class", &name));
  const auto* known =
      std::ranges::find(kClasses, absl::StripSuffix(name, "Fast"), &TokenizerClass::name);
  if (known == std::end(kClasses)) return absl::OkStatus();
  config.replaces_added_tokens = !config.has_legacy_tokens;
  for (const auto& [key, content] :
       {std::pair("bos_token", known->bos_token), std::pair("eos_token", known->eos_token)}) {
    if (!content.empty() && !tokens.named.contains(key)) config.named_tokens.emplace(key, content);
  }
  if (known->name != kSentencePieceClass) return absl::OkStatus();
  bool add_prefix_space = true;
  bool legacy = false;
  RETURN_IF_ERROR(ReadField(file, "add_prefix_space", &add_prefix_space));
  RETURN_IF_ERROR(ReadField(file, "legacy", &legacy));
  config.prepend_scheme = legacy ? "always" : "first";
  if (!add_prefix_space) config.prepend_scheme = "never";
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TokenDefinition> TokenDefinition::FromJson(const Json& json, bool special) {
  TokenDefinition token{.special = special};
  if (!json.is_object()) {
    RETURN_IF_ERROR(ReadValue(json, "content", &token.content));
    return token;
  }
  RETURN_IF_ERROR(RequireField(json, "content", &token.content));
  RETURN_IF_ERROR(ReadField(json, "special", &token.special));
  RETURN_IF_ERROR(ReadField(json, "single_word", &token.single_word));
  RETURN_IF_ERROR(ReadField(json, "lstrip", &token.lstrip));
  RETURN_IF_ERROR(ReadField(json, "rstrip", &token.rstrip));
  if (const Json* normalized = Find(json, "normalized")) {
    RETURN_IF_ERROR(ReadValue(*normalized, "normalized", &token.normalized.emplace()));
  }
  return token;
}

bool TokenizerConfig::NeedsLegacyFiles(const Json& tokenizer_config) {
  return Find(tokenizer_config, "added_tokens_decoder") == nullptr;
}

absl::StatusOr<TokenizerConfig> TokenizerConfig::Read(const Files& files, bool use_class) {
  constexpr std::string_view kMainFile = "tokenizer_config.json";
  const Json& main = files.tokenizer_config;
  TokenizerConfig config{.has_legacy_tokens = NeedsLegacyFiles(main)};
  SpecialTokens tokens;
  RETURN_IF_ERROR(Annotate(ReadSpecialTokens(main, tokens), kMainFile));
  if (config.has_legacy_tokens) {
    const std::vector<TokenDefinition> listed_in_main = tokens.unnamed;
    RETURN_IF_ERROR(
        Annotate(ReadSpecialTokens(files.special_tokens_map, tokens), "special_tokens_map.json"));
    SetSpecialTokens(tokens, config);
    RETURN_IF_ERROR(Annotate(ReadAddedTokensFile(files.added_tokens, listed_in_main, config),
                             "added_tokens.json"));
  } else {
    SetSpecialTokens(tokens, config);
    RETURN_IF_ERROR(
        Annotate(ReadAddedTokensDecoder(MemberOrNull(main, "added_tokens_decoder"), config),
                 "tokenizer_config.json: `added_tokens_decoder`"));
  }
  RETURN_IF_ERROR(
      Annotate(ReadField(main, "split_special_tokens", &config.split_special_tokens), kMainFile));
  if (use_class) RETURN_IF_ERROR(Annotate(ReadClass(main, tokens, config), kMainFile));
  return config;
}

}  // namespace shardwell
