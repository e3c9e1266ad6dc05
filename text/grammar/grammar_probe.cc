// A program for tests, which follows the masks of grammars without a model. It reads JSON lines.
//
// The first is {"tokens": [...], "closers": N}: the bytes of each token in hexadecimal, of which
// the first N tend to end a value. A token for each byte is added. Each further line is a question:
//   "schema", "regex" or "grammar"   the output format, or else
//   "tools", "format", "strict"      the schema of each tool by name, for one call
//   "forced", "reasoning"            whether that call must be made, and the format of reasoning
//   "texts"                          texts to try, each cut into tokens at random
//   "walks", "max_tokens", "seed"    how many outputs to draw at random from the masks
// The answer to each is a line with "error", or with
//   "allowed"   whether the masks allow each text, and then the end
//   "outputs"   the walks that ended: their texts, or for a call the arguments as they are parsed
//   "compile_seconds", "bytes", "mask_seconds" (for each mask)
#include <algorithm>
#include <ctime>
#include <future>
#include <iostream>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "base/json.h"
#include "base/memory_budget.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/answer/answer_parser.h"
#include "text/grammar/grammar.h"

namespace shardwell {
namespace {

double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

int IntegerOr(const Json& question, std::string_view key, int fallback) {
  CHECK_OK(ReadField(question, key, &fallback));
  return fallback;
}

std::optional<std::string> TextAt(const Json& question, std::string_view key) {
  const Json* text = Find(question, key);
  return text != nullptr ? std::optional(std::string(text->as_string())) : std::nullopt;
}

absl::StatusOr<GrammarSource> SourceOf(const Json& question) {
  const OutputFormat output{.json_schema = TextAt(question, "schema"),
                            .regex = TextAt(question, "regex"),
                            .grammar = TextAt(question, "grammar")};
  AnswerRules rules{.has_output_format = !output.empty()};
  if (const Json* tools = Find(question, "tools")) {
    ASSIGN_OR_RETURN(rules.format,
                     ChooseAnswerFormat(*TextAt(question, "format"),
                                        TextAt(question, "reasoning").value_or("none"), ""));
    rules.must_call = output.empty() && MemberOrNull(question, "forced") != false;
    rules.parallel_calls = false;
    for (const auto& tool : tools->as_object()) {
      rules.tools.push_back({std::string(tool.key()), std::string(tool.value().as_string()),
                             MemberOrNull(question, "strict") != false});
    }
  }
  return DescribeAnswer(output, rules);
}

class Probe {
 public:
  // NOLINTNEXTLINE(*-random-generator-seed): each question seeds the generator.
  explicit Probe(const Json& setup) : num_closers_(IntegerOr(setup, "closers", 0)) {
    for (const Json& hex : AsList(setup.at("tokens")))
      CHECK(absl::HexStringToBytes(hex.as_string(), &tokens_.emplace_back()));
    for (int byte = 0; byte < 256; ++byte) tokens_.emplace_back(1, static_cast<char>(byte));
    stop_ = static_cast<TokenId>(tokens_.size());
    tokens_.emplace_back();
  }

  absl::StatusOr<Json> Answer(const Json& question) {
    ASSIGN_OR_RETURN(const GrammarSource source, SourceOf(question));
    const double start_time = CpuSeconds();
    const auto bytes_before = static_cast<int64_t>(budget_.used());
    std::promise<absl::StatusOr<std::shared_ptr<Constraint>>> compiled;
    auto result = compiled.get_future();
    compiler_.Compile(source, [&](auto constraint) { compiled.set_value(std::move(constraint)); });
    ASSIGN_OR_RETURN(const std::shared_ptr<Constraint> start, result.get());
    JsonObject answer = {{"compile_seconds", CpuSeconds() - start_time},
                         {"bytes", static_cast<int64_t>(budget_.used()) - bytes_before}};
    random_.seed(IntegerOr(question, "seed", 0));
    num_masks_ = 0;
    mask_seconds_ = 0;
    JsonArray allowed;
    for (const Json& text : AsList(MemberOrNull(question, "texts")))
      allowed.emplace_back(Allows(*start->Sibling(), text.as_string()));
    JsonArray outputs;
    for (int i = 0; i < IntegerOr(question, "walks", 0); ++i) {
      ASSIGN_OR_RETURN(const std::optional<std::string> text,
                       Walk(*start->Sibling(), IntegerOr(question, "max_tokens", 400)));
      if (text && !IsValidUtf8(*text)) return absl::InternalError("an output is not UTF-8");
      if (text)
        outputs.emplace_back(source.rules.must_call ? ArgumentsOf(*text, source.rules) : *text);
    }
    answer["allowed"] = std::move(allowed);
    answer["outputs"] = std::move(outputs);
    answer["mask_seconds"] = mask_seconds_ / std::max(num_masks_, 1);
    return Json(std::move(answer));
  }

 private:
  static std::string ArgumentsOf(const std::string& text, const AnswerRules& rules) {
    std::string arguments;
    for (const auto& piece :
         AnswerParser(std::make_shared<AnswerRules>(rules)).Add(text, /*last=*/true).calls)
      arguments += piece.arguments;
    return arguments.empty() ? "no call is found in " + text : arguments;
  }

  std::vector<TokenId> NextTokens(Constraint& constraint, const std::vector<TokenId>& output) {
    const double start_time = CpuSeconds();
    const std::string mask = constraint.Masks(0, output, {})[0];
    mask_seconds_ += CpuSeconds() - start_time;
    ++num_masks_;
    std::vector<TokenId> ids;
    for (TokenId id = 0; id <= stop_; ++id) {
      if (((mask[id / 8] >> (id % 8)) & 1) != 0) ids.push_back(id);
    }
    return ids;
  }

  bool Allows(Constraint& constraint, std::string_view text) {
    for (std::vector<TokenId> output;; text.remove_prefix(tokens_[output.back()].size())) {
      const std::vector<TokenId> next = NextTokens(constraint, output);
      if (text.empty()) return std::ranges::binary_search(next, stop_);
      std::vector<TokenId> fitting;
      for (TokenId id = 0; id < stop_; ++id) {
        if (!text.starts_with(tokens_[id])) continue;
        if (!std::ranges::binary_search(next, id)) return false;
        fitting.push_back(id);
      }
      output.push_back(fitting[random_() % fitting.size()]);
    }
  }

  // Returns nullopt if the output does not end in time. Fails if it cannot go on.
  absl::StatusOr<std::optional<std::string>> Walk(Constraint& constraint, int max_tokens) {
    std::string text;
    for (std::vector<TokenId> output; std::ssize(output) < max_tokens;
         text += tokens_[output.back()]) {
      const std::vector<TokenId> next = NextTokens(constraint, output);
      RETURN_IF_ERROR(constraint.status());
      if (next.empty()) return absl::InternalError("no token may follow " + text);
      if (next.back() == stop_ && (next.size() == 1 || random_() % 4 == 0)) return text;
      // The longer the output is, the likelier the closers are.
      const bool closes = random_() % max_tokens < max_tokens / 10 + 2 * output.size();
      const TokenId first_byte = stop_ - 256;
      const TokenId other_limit = random_() % 2 == 0 ? first_byte : stop_;
      auto count =
          std::ranges::lower_bound(next, closes ? num_closers_ : other_limit) - next.begin();
      if (count == 0 || random_() % 8 == 0)
        count = std::ranges::lower_bound(next, stop_) - next.begin();
      output.push_back(next[random_() % count]);
    }
    return std::nullopt;
  }

  const int num_closers_;
  std::vector<std::string> tokens_;
  TokenId stop_ = 0;
  MemoryBudget budget_{size_t{2} << 30};
  GrammarCompiler compiler_{[this] { return GrammarCompiler::Vocabulary{tokens_, {stop_}}; },
                            budget_};
  std::mt19937 random_;
  int num_masks_ = 0;
  double mask_seconds_ = 0;
};

}  // namespace
}  // namespace shardwell

int main() {  // NOLINT(bugprone-exception-escape): a wrong question may end the program.
  using shardwell::Json;
  std::string line;
  std::getline(std::cin, line);
  shardwell::Probe probe(shardwell::ParseJson(line).value());
  while (std::getline(std::cin, line)) {
    const absl::StatusOr<Json> answer = probe.Answer(shardwell::ParseJson(line).value());
    std::cout << shardwell::DumpJson(answer.ok() ? *answer
                                                 : Json{{"error", answer.status().ToString()}})
              << '\n'
              << std::flush;
  }
}
