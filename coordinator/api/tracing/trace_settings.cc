#include "coordinator/api/tracing/trace_settings.h"

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/net/url.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr int kOtlpGrpcPort = 4317;
constexpr int kHttpPort = 80;
constexpr int kHttpsPort = 443;

// Returns the first of these variables that is set, if it is a bare number.
std::optional<std::chrono::milliseconds> Milliseconds(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (uint32_t count = 0; absl::SimpleAtoi(Environment(name), &count)) {
      return std::chrono::milliseconds(count);
    }
    if (!Environment(name).empty()) break;
  }
  return std::nullopt;
}

absl::StatusOr<bool> ProtocolIsHttp() {
  for (const char* name : {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"}) {
    const std::string protocol = Environment(name);
    if (protocol.empty()) continue;
    if (protocol == "grpc") return false;
    if (protocol == "http/protobuf") return true;
    return Invalid(name, " must be grpc or http/protobuf, not ", protocol);
  }
  return false;
}

// An error does not quote `endpoint`, which may hold a password.
absl::StatusOr<std::string> ReceiverUrl(std::string_view endpoint, bool over_http) {
  const std::optional<UrlParts> url =
      SplitUrl(absl::StrCat(absl::StrContains(endpoint, "://") ? "" : "grpc://", endpoint));
  if (url && url->has_user) {
    return Invalid("it may not have a user or a password; set OTEL_EXPORTER_OTLP_HEADERS");
  }
  const bool is_web = url && (url->scheme == "http" || url->scheme == "https");
  if (over_http) {
    if (!is_web) {
      return Invalid("with the protocol http/protobuf, it must be a URL such as ",
                     "http://HOST:4318/v1/traces");
    }
    const std::string port = url->port ? absl::StrCat(":", *url->port) : "";
    const bool has_path = url->target.size() > 1;
    return absl::StrCat(url->scheme, "://", url->host, port, has_path ? url->target : "/v1/traces");
  }
  if (!url || (!is_web && url->scheme != "grpc")) {
    return Invalid("it must be HOST:PORT, alone or after grpc://, http:// or https://");
  }
  if (url->scheme == "https") {
    return absl::StrCat("https://", url->host, ":", url->port.value_or(kHttpsPort));
  }
  return absl::StrCat("http://", url->host, ":",
                      url->port.value_or(is_web ? kHttpPort : kOtlpGrpcPort));
}

absl::Status ReadSampler(TraceSettings& settings) {
  const std::string name = Environment("OTEL_TRACES_SAMPLER");
  if (name.empty()) return absl::OkStatus();
  std::string_view rule = name;
  settings.follows_parent = absl::ConsumePrefix(&rule, "parentbased_");
  if (rule == "always_on" || rule == "always_off") {
    settings.sampled_share = rule == "always_on" ? 1 : 0;
    return absl::OkStatus();
  }
  if (rule != "traceidratio") {
    return Invalid("OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, alone or ",
                   "after parentbased_, not ", name);
  }
  const std::string text = Environment("OTEL_TRACES_SAMPLER_ARG");
  double& share = settings.sampled_share;
  if (text.empty() || (absl::SimpleAtod(text, &share) && share >= 0 && share <= 1)) {
    return absl::OkStatus();
  }
  return Invalid("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, not ", text);
}

}  // namespace

absl::StatusOr<TraceSettings> TraceSettings::Read(std::string_view endpoint) {
  TraceSettings settings;
  ASSIGN_OR_RETURN(settings.over_http, ProtocolIsHttp());
  const absl::StatusOr<std::string> url = ReceiverUrl(endpoint, settings.over_http);
  RETURN_IF_ERROR(Annotate(url.status(), "--otlp-traces-endpoint"));
  settings.url = *url;
  RETURN_IF_ERROR(ReadSampler(settings));
  settings.export_timeout =
      Milliseconds({"OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT"});
  settings.time_between_exports = Milliseconds({"OTEL_BSP_SCHEDULE_DELAY"});
  return settings;
}

}  // namespace shardwell
