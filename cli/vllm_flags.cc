#include "cli/vllm_flags.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace shardwell {
namespace {

struct InertFlag {
  const char* name;
  const char* values;  // With spaces between them.
  const char* reason;
};

constexpr char kAlways[] = "that is always done";
constexpr char kOwnWay[] = "shardwell has one way of doing that";
constexpr char kNoSuchLog[] = "there is no such log";

constexpr InertFlag kInertFlags[] = {
    {"--enable-prefix-caching", "", kAlways},
    {"--enable-chunked-prefill", "", kAlways},
    {"--enable-auto-tool-choice", "", kAlways},
    {"--enable-reasoning", "", kAlways},
    {"--enable-prompt-tokens-details", "", kAlways},
    {"--enable-request-id-headers", "", kAlways},
    {"--enable-log-requests", "", kAlways},
    {"--async-scheduling", "", kAlways},
    {"--language-model-only", "", kAlways},
    {"--trust-remote-code", "", "no code of a checkpoint's is ever run"},
    {"--disable-custom-all-reduce", "", kOwnWay},
    {"--disable-log-stats", "", kNoSuchLog},
    {"--disable-uvicorn-access-log", "", kNoSuchLog},
    {"--uvicorn-log-level", "*", kNoSuchLog},
    {"--max-log-len", "*", "the log holds no prompts"},
    {"--distributed-executor-backend", "mp ray uni", kOwnWay},
    {"--guided-decoding-backend", "auto xgrammar", kOwnWay},
    {"--tokenizer-mode", "auto hf", kOwnWay},
    {"--config-format", "auto hf", kOwnWay},
    {"--chat-template-content-format", "auto", kOwnWay},
    {"--runner", "auto generate", kOwnWay},
    {"--task", "auto generate", kOwnWay},
    {"--pipeline-parallel-size", "1", "a model is split by tensors only"},
    {"--cpu-offload-gb", "0", "weights are never offloaded"},
    {"--scheduling-policy", "fcfs priority", "requests run by priority, and then by arrival"},
    {"--block-size", "*", "a page holds 16 tokens"},
    {"--swap-space", "*", "see --cache-host-size"},
    {"--limit-mm-per-prompt", "*", "only text is served"},
    {"--seed", "*", "each request has its own seed"},
};

constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"-tp", "--tensor-parallel-size"},
    {"-dp", "--data-parallel-size"},
    {"-pp", "--pipeline-parallel-size"},
    {"-q", "--quantization"},
    {"--no-enable-log-requests", "--disable-log-requests"}};

// 32k is 32,000, and 32K is 32,768.
std::string Unabbreviated(const std::string& count) {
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

std::string OwnName(std::string flag) {
  std::ranges::replace(flag, '_', '-');
  for (const auto& [other, own] : kOtherNames) {
    if (flag == other) return std::string(own);
  }
  return flag;
}

}  // namespace

std::vector<std::string> RespellVllmLine(const std::vector<std::string>& arguments) {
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
    const std::string flag = OwnName(arguments[i].substr(0, equals));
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
    } else if (value && value->empty()) {
      out.insert(out.end(), {flag, ""});
    } else {
      out.push_back(value ? absl::StrCat(flag, "=", is_count ? Unabbreviated(*value) : *value)
                          : flag);
    }
    while (is_list && has_model && is_value(i + 1)) out.insert(out.end(), {flag, arguments[++i]});
  }
  return out;
}

void AddInertVllmFlags(Flags& flags, std::vector<std::string>& notices) {
  for (const InertFlag& flag : kInertFlags) {
    flags.AddInert(flag.name, absl::StrSplit(flag.values, ' ', absl::SkipEmpty()),
                   [&flag, &notices] {
                     notices.push_back(absl::StrCat(flag.name, " has no effect: ", flag.reason));
                   });
  }
}

}  // namespace shardwell
