// The sample inputs and the property checks that the unit tests and the fuzzers share.
#include "text/properties.h"

#include <string>
#include <vector>

#include "absl/log/check.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/chat/jinja/from_json.h"
#include "text/chat/jinja/template.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace shardwell {
namespace {

constexpr std::string_view kTemplates[] = {
    "{%- for m in messages if m.role != 'tool' -%}\n{{ m['content'][1:-1:2] | trim ~ loop.index }}"
    "{% if loop.last %}{% break %}{% endif %}{% else %}{# none #}{% endfor %}",
    "{% macro f(v, n=2) %}{{ v | tojson(indent=n) if v is mapping else v * n }}{% endmacro %}"
    "{% set s = namespace(a=[1.5, (2,)]) %}{% set s.a = s.a + [f(messages[0])] %}{{ s.a }}",
    "{% set t | upper %}\\u00e9{% raw %}{{{% endraw %}{% endset %}{{ "
    "'{}\\x41%s'.format(t.split('0')) % 7 // 1 if 0 else t.rsplit() }}",
    "{{ messages | map(attribute='role') | select('in', ['user']) | sort | unique | join(', ') | "
    "indent(2) | replace('u', '') }}"
    "{{ range(9, -3, -2) | list | max ** 2 % 5 }}{{ dict(a=1) | dictsort }}{{ '[1]' | from_json "
    "}}"};

constexpr std::string_view kTokenizerFiles[] = {
    R"({"model":{"type":"BPE","vocab":{"a":0,"b":1,"ab":2,"Ġ":3},"merges":["a b"]},"normalizer":{"type":"NFC"},
"added_tokens":[{"id":4,"content":"<s>","special":true,"lstrip":true}],"decoder":{"type":"ByteLevel"},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":"\\s+|\\p{L}+"},"behavior":"Isolated"},{"type":"Digits"},{"type":"ByteLevel"}]},
"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},{"Sequence":{}}],"special_tokens":{"s":{"ids":[4]}}}})",
    R"({"model":{"type":"BPE","vocab":{"<unk>":0,"▁":1,"a":2,"▁a":3,"<0xC3>":4},"merges":[["▁","a"]],"byte_fallback":true,"unk_token":"<unk>"},
"normalizer":{"type":"Replace","pattern":{"String":"b"},"content":"a"},"pre_tokenizer":{"type":"Metaspace","replacement":"▁"},
"decoder":{"type":"Sequence","decoders":[{"type":"Replace","pattern":{"String":"▁"},"content":" "},{"type":"ByteFallback"},{"type":"Fuse"}]}})"};

std::string Decode(const Tokenizer& tokenizer, const std::vector<TokenId>& ids) {
  Detokenizer detokenizer(tokenizer, {}, /*skip_special_tokens=*/false);
  std::string text;
  for (const TokenId id : ids) text += detokenizer.Add(id);
  return text + detokenizer.Finish();
}

// Returns a tokenizer that has a token for every byte and does not normalize, so that it loses
// nothing.
Tokenizer MakeByteLevelTokenizer() {
  Json file = ParseJson(kTokenizerFiles[0]).value();
  file.at("normalizer") = nullptr;
  file.at("added_tokens") = JsonArray{JsonObject{{"id", 257}, {"content", "<s>"}}};
  file.set_at_pointer("/pre_tokenizer/pretokenizers/2/add_prefix_space", false);
  JsonObject& vocab = file.at_pointer("/model/vocab").emplace_object();
  vocab["ab"] = 256;
  for (char32_t byte = 0, next_substitute = 256; byte < 256; ++byte) {
    std::string token;
    AppendUtf8(
        byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD ? next_substitute++ : byte,
        token);
    vocab[token] = static_cast<int>(byte);
  }
  return Tokenizer::FromJson(DumpJson(file)).value();
}

}  // namespace

bool CheckTemplate(std::string_view source) {
  static const jinja::Pairs kVariables = {
      {"messages",
       *jinja::FromJson(
           R"([{"role": "user", "content": " é日😀 ab", "n": [1, 2.5, null]}, {"role": "tool"}])")}};
  const absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(source);
  const absl::StatusOr<std::string> text =
      parsed.ok() ? parsed->Render(kVariables) : parsed.status();
  CHECK(text.ok() || absl::IsInvalidArgument(text.status()));
  CHECK(IsValidUtf8(text.ok() ? *text : text.status().message()));
  CHECK_LE(text.value_or("").size(), jinja::kMaxTextBytes);
  return text.ok();
}

bool CheckTokenizerFile(std::string_view json) {
  const absl::StatusOr<Tokenizer> tokenizer = Tokenizer::FromJson(json);
  if (!tokenizer.ok()) return false;
  const auto ids = tokenizer->Encode("ab  a <s>b 12é\n", /*add_special_tokens=*/true);
  CHECK(!ids.ok() || IsValidUtf8(Decode(*tokenizer, *ids)));
  return ids.ok();
}

void CheckRoundTrip(std::string_view bytes) {
  static const Tokenizer kTokenizer = MakeByteLevelTokenizer();
  const auto ids = kTokenizer.Encode(bytes, /*add_special_tokens=*/false);
  CHECK_EQ(ids.ok(), IsValidUtf8(bytes));
  if (ids.ok()) CHECK_EQ(Decode(kTokenizer, *ids), bytes);
}

std::span<const std::string_view> SampleTemplates() { return kTemplates; }
std::span<const std::string_view> SampleTokenizerFiles() { return kTokenizerFiles; }

}  // namespace shardwell
