// The sample inputs and the property checks that the unit tests and the fuzzers share.
#include "text/properties.h"

#include <boost/json/parse.hpp>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/answer/answer_parser.h"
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

constexpr std::string_view kAnswers[] = {
    R"(<think>é </think>
So: <tool_call>
{"name": "f", "arguments": {"s": "\"}é"}}
</tool_call> done)",
    R"( {"parameters": {"n": [1]}, "name": "f"}; {"name": "f", "arguments": "{}"})",
    R"([THINK]a[/THINK][TOOL_CALLS] [{"name": "f", "arguments": {}, "id": "1"}][TOOL_CALLS]f[CALL_ID]1[ARGS]{"n": 1})",
    R"(<tool_call>f
<arg_key>s</arg_key>
<arg_value>1</arg_value><arg_key>n</arg_key><arg_value>[2]</arg_value></tool_call>)",
    "<tool_call>\n<function=f>\n<parameter=n>\nTrue\n</parameter>\n</function>\n</tool_call>",
    R"(<|channel>thought
é<channel|><|tool_call>call:f{n:[1,{<|"|>k<|"|>:null}],s:<|"|>a,}<|"|>}<tool_call|>)"};

// The accumulated output of an AnswerParser. Each call is a name and its arguments.
struct Answer {
  void Add(const AnswerParser::Parts& parts) {
    CHECK(IsValidUtf8(parts.reasoning) && IsValidUtf8(parts.content));
    reasoning += parts.reasoning;
    content += parts.content;
    for (const AnswerParser::CallPiece& piece : parts.calls) {
      CHECK(IsValidUtf8(piece.name) && IsValidUtf8(piece.arguments));
      if (!piece.name.empty()) calls.emplace_back(piece.name, "");
      CHECK_EQ(piece.index + 1, calls.size());
      calls.back().second += piece.arguments;
    }
  }
  bool operator==(const Answer&) const = default;

  std::string reasoning;
  std::string content;
  std::vector<std::pair<std::string, std::string>> calls;
};

// Arguments may be one level deeper than ParseJson allows, so this asks Boost directly.
bool IsStandardJson(std::string_view text) {
  boost::system::error_code error;
  boost::json::parse(text, error, {}, {.max_depth = kMaxJsonDepth + 1});
  return !error;
}

bool CheckAnswerInFormat(const char* tools, const char* reasoning, std::string_view text) {
  const auto rules = std::make_shared<const AnswerRules>(
      AnswerRules{.format = *ChooseAnswerFormat(tools, reasoning, ""),
                  .tools = {{"f", R"({"properties": {"s": {"type": "string"}}})"}}});
  Answer whole;
  whole.Add(AnswerParser(rules).Add(text, /*last=*/true));
  Answer streamed;
  AnswerParser parser(rules);
  for (size_t i = 0; i < text.size(); i += CharacterBytes(text[i]))
    streamed.Add(parser.Add(text.substr(i, CharacterBytes(text[i])), /*last=*/false));
  streamed.Add(parser.Add("", /*last=*/true));
  CHECK(whole == streamed) << tools << ": " << text;
  if (whole.calls.empty() && text.find(rules->format.reasoning->begin) == std::string_view::npos)
    CHECK_EQ(whole.content, text) << tools;
  for (const auto& [name, arguments] : whole.calls) {
    // JSON arguments pass through unchecked, but those converted from tags must be valid.
    CHECK(rules->format.tools->syntax <= ToolFormat::Syntax::kNamedJson ||
          IsStandardJson(arguments))
        << arguments;
  }
  return !whole.calls.empty();
}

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

bool CheckAnswer(std::string_view bytes) {
  const std::string text = ToValidUtf8(bytes);
  bool called = false;
  for (const auto& [tools, reasoning] : {std::pair{"hermes", "qwen3"},
                                         {"llama3_json", "qwen3"},
                                         {"mistral", "mistral"},
                                         {"glm45", "glm45"},
                                         {"qwen3_coder", "qwen3"},
                                         {"gemma4", "gemma4"}}) {
    called |= CheckAnswerInFormat(tools, reasoning, text);
  }
  return called;
}

void CheckRoundTrip(std::string_view bytes) {
  static const Tokenizer kTokenizer = MakeByteLevelTokenizer();
  const auto ids = kTokenizer.Encode(bytes, /*add_special_tokens=*/false);
  CHECK_EQ(ids.ok(), IsValidUtf8(bytes));
  if (ids.ok()) CHECK_EQ(Decode(kTokenizer, *ids), bytes);
}

std::span<const std::string_view> SampleTemplates() { return kTemplates; }
std::span<const std::string_view> SampleTokenizerFiles() { return kTokenizerFiles; }
std::span<const std::string_view> SampleAnswers() { return kAnswers; }

}  // namespace shardwell
