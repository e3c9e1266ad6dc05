// Builds one function for each component of the decoder that works on single tokens.
#include "text/tokenizer/token_decoder.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/components.h"

namespace shardwell {
namespace {

// Converts a byte-fallback token such as "<0x41>" to its byte. Other tokens are returned unchanged.
std::string FromByteToken(const std::string& token) {
  std::string byte;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.back() == '>' &&
                       absl::HexStringToBytes(token.substr(3, 2), &byte);
  return is_byte ? byte : token;
}

auto MakeReplaceStep(const std::string& from, const std::string& to) {
  return [from, to](const std::string& token) { return absl::StrReplaceAll(token, {{from, to}}); };
}

}  // namespace

absl::StatusOr<TokenDecoder> TokenDecoder::FromJson(const Json* json) {
  if (json == nullptr) return Invalid("a tokenizer with no `decoder` is not supported");
  std::vector<Component> components;
  RETURN_IF_ERROR(FlattenComponents(json, "decoders", components));
  TokenDecoder decoder;
  for (const Component& component : components) RETURN_IF_ERROR(decoder.Add(component));
  return decoder;
}

absl::Status TokenDecoder::Add(const Component& component) {
  const Json& json = component.json;
  const Json* pattern = Find(json, "pattern");
  if (component.type == "Fuse") {
    fused_ = true;
  } else if (component.type == "Strip" && fused_ && MemberOrNull(json, "content") == " " &&
             JsonEquals(MemberOrNull(json, "start"), 1) &&
             JsonEquals(MemberOrNull(json, "stop"), 0)) {
    strips_first_space_ = true;
  } else if (fused_) {
    return Invalid("decoder ", DumpJson(json), " after Fuse is not supported");
  } else if (component.type == "ByteLevel" && steps_.empty()) {
    steps_.emplace_back(FromByteLevel);
  } else if (component.type == "ByteFallback") {
    steps_.emplace_back(FromByteToken);
  } else if (component.type == "Metaspace") {
    MetaspaceOptions options;
    RETURN_IF_ERROR(options.Read(json));
    steps_.emplace_back(MakeReplaceStep(options.replacement, " "));
    strips_first_space_ = options.prepend_scheme != "never";
  } else if (component.type == "Replace" && pattern != nullptr && HasMember(*pattern, "String")) {
    std::string from;
    std::string to;
    RETURN_IF_ERROR(RequireField(*pattern, "String", &from));
    RETURN_IF_ERROR(RequireField(json, "content", &to));
    steps_.emplace_back(MakeReplaceStep(from, to));
  } else {
    return Unsupported("decoder", component);
  }
  return absl::OkStatus();
}

std::string TokenDecoder::BytesOf(std::string token) const {
  for (const auto& step : steps_) token = step(token);
  return token;
}

}  // namespace shardwell
