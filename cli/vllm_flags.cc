// The tables of vLLM's flags and aliases, and the translation of its command lines.
#include "cli/vllm_flags.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace shardwell {
namespace {

// A vLLM flag that is accepted and has no effect.
struct IgnoredFlag {
  const char* name;
  // The accepted values, separated by spaces, as for Flags::AddIgnored.
  const char* values;
  const char* reason;
};

constexpr char kAlwaysDone[] = "that is always done";
constexpr char kNotConfigurable[] = "shardwell has one way of doing that";
constexpr char kNoSuchLog[] = "there is no such log";

constexpr IgnoredFlag kIgnoredFlags[] = {
    {"--enable-prefix-caching", "", kAlwaysDone},
    {"--enable-chunked-prefill", "", kAlwaysDone},
    {"--enable-auto-tool-choice", "", kAlwaysDone},
    {"--enable-reasoning", "", kAlwaysDone},
    {"--enable-prompt-tokens-details", "", kAlwaysDone},
    {"--enable-request-id-headers", "", kAlwaysDone},
    {"--enable-log-requests", "", kAlwaysDone},
    {"--async-scheduling", "", kAlwaysDone},
    {"--language-model-only", "", kAlwaysDone},
    {"--trust-remote-code", "", "no code of a checkpoint's is ever run"},
    {"--disable-custom-all-reduce", "", kNotConfigurable},
    {"--disable-log-stats", "", kNoSuchLog},
    {"--disable-uvicorn-access-log", "", kNoSuchLog},
    {"--uvicorn-log-level", "*", kNoSuchLog},
    {"--max-log-len", "*", "the log holds no prompts"},
    {"--distributed-executor-backend", "mp ray uni", kNotConfigurable},
    {"--guided-decoding-backend", "auto xgrammar", kNotConfigurable},
    {"--tokenizer-mode", "auto hf", kNotConfigurable},
    {"--config-format", "auto hf", kNotConfigurable},
    {"--chat-template-content-format", "auto", kNotConfigurable},
    {"--runner", "auto generate", kNotConfigurable},
    {"--task", "auto generate", kNotConfigurable},
    {"--pipeline-parallel-size", "1", "a model is split by tensors only"},
    {"--cpu-offload-gb", "0", "weights are never offloaded"},
    {"--scheduling-policy", "fcfs priority", "requests run by priority, and then by arrival"},
    {"--block-size", "*", "a page holds 16 tokens"},
    {"--swap-space", "*", "see --cache-host-size"},
    {"--limit-mm-per-prompt", "*", "only text is served"},
    {"--seed", "*", "each request has its own seed"},
};

constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"-tp", "--tensor-parallel-size"},
    {"-dp", "--data-parallel-size"},
    {"-pp", "--pipeline-parallel-size"},
    {"-q", "--quantization"},
    {"--no-enable-log-requests", "--disable-log-requests"}};

// Expands a count's suffix as vLLM does: 32k is 32,000, and 32K is 32,768. Returns other text
// unchanged.
std::string ExpandCount(const std::string& count) {
  for (const auto& [suffix, factor] :
       {std::pair{'k', 1e3}, {'K', 0x1p10}, {'m', 1e6}, {'M', 0x1p20}}) {
    double number = 0;
    if (count.ends_with(suffix) && absl::SimpleAtod(count.substr(0, count.size() - 1), &number) &&
        number > 0 && number < 1e9) {
      return absl::StrCat(static_cast<int64_t>(number * factor));
    }
  }
  return count;
}

// Returns our name for a flag that may be an alias or have underscores.
std::string CanonicalFlagName(std::string flag) {
  std::ranges::replace(flag, '_', '-');
  for (const auto& [alias, canonical] : kAliases) {
    if (flag == alias) return std::string(canonical);
  }
  return flag;
}

}  // namespace

std::vector<std::string> TranslateVllmArguments(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2 || (arguments[0] != "serve" && arguments[0] != "coordinator"))
    return arguments;
  const auto is_value = [&](size_t i) {
    return i < arguments.size() && !arguments[i].starts_with('-');
  };
  // Until the model has been named, a word after a flag's value may be the model.
  bool has_model = is_value(1);
  std::vector<std::string> out;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_value(i) || arguments[i] == "--") {
      out.push_back(arguments[i]);
      continue;
    }
    const size_t equals = arguments[i].find('=');
    const std::string flag = CanonicalFlagName(arguments[i].substr(0, equals));
    const bool is_count = flag == "--max-model-len" || flag == "--max-num-batched-tokens";
    const bool is_list =
        flag == "--served-model-name" || flag == "--api-key" || flag == "--disable-gpu-features";
    std::optional<std::string> value;
    if (equals != std::string::npos) value = arguments[i].substr(equals + 1);
    if (!value && (is_count || is_list || flag == "--model") && is_value(i + 1))
      value = arguments[++i];
    if (flag == "--model" && value) {
      has_model = true;
      out.push_back(*value);
      // CLI11 would read "--flag=" as a flag whose value is the next argument.
    } else if (value && value->empty()) {
      out.insert(out.end(), {flag, ""});
    } else {
      out.push_back(value ? absl::StrCat(flag, "=", is_count ? ExpandCount(*value) : *value)
                          : flag);
    }
    // vLLM takes "--flag a b" where our parser needs "--flag a --flag b".
    while (is_list && has_model && is_value(i + 1)) out.insert(out.end(), {flag, arguments[++i]});
  }
  return out;
}

void AddIgnoredVllmFlags(Flags& flags, std::vector<std::string>& notices) {
  for (const IgnoredFlag& flag : kIgnoredFlags) {
    flags.AddIgnored(flag.name, absl::StrSplit(flag.values, ' ', absl::SkipEmpty()),
                     [&flag, &notices] {
                       notices.push_back(absl::StrCat(flag.name, " has no effect: ", flag.reason));
                     });
  }
}

}  // namespace shardwell
