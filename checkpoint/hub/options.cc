#include "checkpoint/hub/options.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr size_t kMaxTokenFileBytes = 16 << 10;
constexpr int kMaxRetries = 1000;
constexpr int kMaxStallSeconds = 24 * 60 * 60;

// Returns the environment variable `name`, or `fallback` if it is unset or empty.
std::string Env(const char* name, const std::string& fallback = "") {
  const std::string value = Environment(name);
  return value.empty() ? fallback : value;
}

bool IsTrue(const std::string& value) {
  const std::string word = absl::AsciiStrToLower(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

// Replaces each $NAME and ${NAME} whose variable is set.
std::string ExpandVariables(std::string_view text) {
  const auto is_in_name = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  std::string expanded;
  for (size_t dollar = 0; (dollar = text.find('$')) != std::string_view::npos;) {
    expanded += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    std::string_view rest = text;
    const bool braced = absl::ConsumePrefix(&rest, "{");
    const std::string name(rest.begin(), std::ranges::find_if_not(rest, is_in_name));
    rest.remove_prefix(name.size());
    const std::string value = Environment(name.c_str());
    if (value.empty() || (braced && !absl::ConsumePrefix(&rest, "}"))) {
      expanded += '$';
    } else {
      expanded += value;
      text = rest;
    }
  }
  return expanded.append(text);
}

// Works like Env, and expands a leading "~" and variables, which a Dockerfile, a systemd unit or a
// pod's spec leaves as they are.
std::string EnvPath(const char* name, const std::string& fallback) {
  std::string path = Environment(name);
  if (path.empty()) return fallback;
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, HomeDirectory());
  return ExpandVariables(path);
}

// Returns the variable `name` as a number, cut down to `max`, or `fallback` if it is unset or
// empty.
absl::StatusOr<int> EnvNumber(const char* name, int fallback, int max) {
  const std::string text = Environment(name);
  uint64_t number = fallback;
  if (!text.empty() && !absl::SimpleAtoi(text, &number)) {
    return Invalid(name, " is `", text, "`; it must be a whole number, 0 or more");
  }
  return static_cast<int>(std::min<uint64_t>(number, max));
}

// Reads a timeout into `seconds`. As in the hub's own client, 0 leaves the default.
absl::Status ReadTimeout(const char* name, int& seconds) {
  ASSIGN_OR_RETURN(const int given, EnvNumber(name, 0, kMaxStallSeconds));
  if (given > 0) seconds = given;
  return absl::OkStatus();
}

std::string FindToken(const std::string& home) {
  if (IsTrue(Env("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  std::string token = Env("HF_TOKEN", Env("HUGGING_FACE_HUB_TOKEN"));
  if (token.empty()) {
    token = ReadFile(EnvPath("HF_TOKEN_PATH", home + "/token"), kMaxTokenFileBytes).value_or("");
  }
  return std::string(absl::StripAsciiWhitespace(token));
}

}  // namespace

absl::StatusOr<HubOptions> HubOptions::FromEnvironment() {
  const std::string home = EnvPath("HF_HOME", UserCacheDirectory() + "/huggingface");
  HubOptions options{
      .endpoint = std::string(absl::StripSuffix(Env("HF_ENDPOINT", "https://huggingface.co"), "/")),
      .token = FindToken(home),
      .cache_directory = EnvPath("HF_HUB_CACHE", EnvPath("HUGGINGFACE_HUB_CACHE", home + "/hub")),
      .offline = IsTrue(Env("HF_HUB_OFFLINE", Env("TRANSFORMERS_OFFLINE"))),
      .use_symlinks = !IsTrue(Env("HF_HUB_DISABLE_SYMLINKS")),
      .show_progress = !IsTrue(Env("HF_HUB_DISABLE_PROGRESS_BARS"))};
  ASSIGN_OR_RETURN(options.retries,
                   EnvNumber("SHARDWELL_HUB_RETRIES", options.retries, kMaxRetries));
  RETURN_IF_ERROR(ReadTimeout("HF_HUB_ETAG_TIMEOUT", options.metadata_stall_seconds));
  RETURN_IF_ERROR(ReadTimeout("HF_HUB_DOWNLOAD_TIMEOUT", options.download_stall_seconds));
  return options;
}

}  // namespace shardwell
