// Sends the benchmark's requests over HTTP with libcurl.
#include "cli/bench/http_target.h"

#include <memory>
#include <utility>

#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/net/curl.h"
#include "base/status.h"
#include "cli/bench/answer_reader.h"

namespace shardwell::bench {
namespace {

using Long = long;  // NOLINT(google-runtime-int): libcurl's type.

constexpr int kOk = 200;
constexpr int kTooManyRequests = 429;
constexpr absl::Duration kModelsTimeout = absl::Seconds(30);

// The settings that all connections share.
struct Server {
  HttpOptions options;
  std::string url;
  std::vector<std::string> headers;
  Json extra_body = JsonObject();
};

// Sets the URL, timeout and TLS files of the handle's next transfer.
void ConfigureHandle(CURL* handle, const std::string& url, const TlsFiles& tls,
                     absl::Duration timeout) {
  // Stall detection is off, because a request may wait silently in a long queue.
  PrepareCurl(handle, url, /*stall_seconds=*/0);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, Long{absl::ToInt64Milliseconds(timeout)});
  // Use no proxy, since its latency would be measured too.
  curl_easy_setopt(handle, CURLOPT_PROXY, "");
  if (!tls.ca.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, tls.ca.c_str());
  if (!tls.cert.empty()) curl_easy_setopt(handle, CURLOPT_SSLCERT, tls.cert.c_str());
  if (!tls.key.empty()) curl_easy_setopt(handle, CURLOPT_SSLKEY, tls.key.c_str());
}

// Converts an HTTP error. 429 becomes RESOURCE_EXHAUSTED, which marks overload.
absl::Status HttpError(int code, std::string_view body) {
  return {
      code == kTooManyRequests ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kUnknown,
      absl::StrCat("HTTP ", code, ": ", ErrorMessage(body))};
}

// Returns the first model in the listing at `url`.
absl::StatusOr<std::string> FirstModel(const Server& server, const std::string& url) {
  const Curl curl(curl_easy_init());
  ConfigureHandle(curl.get(), url, server.options.tls, kModelsTimeout);
  ASSIGN_OR_RETURN(const std::string body, FetchBody(curl.get(), server.headers, kMaxEventBytes));
  if (const int code = StatusCode(curl.get()); code != kOk) return HttpError(code, body);
  ASSIGN_OR_RETURN(const Json listing, ParseJson(body));
  const Json* models = Find(listing, "data");
  if (models == nullptr || !models->is_array() || IsEmpty(*models))
    return absl::NotFoundError("it lists no model");
  std::string name;
  RETURN_IF_ERROR(RequireField(models->at(0), "id", &name));
  return name;
}

// Applies a JSON merge patch (RFC 7386): objects are merged, and null removes a member.
void MergePatch(const JsonObject& patch, JsonObject& target) {
  for (const auto& [key, value] : patch) {
    if (value.is_null()) {
      target.erase(key);
    } else if (value.is_object()) {
      Json& member = target[key];
      MergePatch(value.get_object(),
                 member.is_object() ? member.get_object() : member.emplace_object());
    } else {
      target[key] = value;
    }
  }
}

std::string RequestBody(const Server& server, const Request& request) {
  JsonObject body = {{"model", server.options.model},
                     {"temperature", request.temperature},
                     {"ignore_eos", true},
                     {"stream", true},
                     {"stream_options", {{"include_usage", true}}}};
  const bool chat = !request.messages.empty();
  body[chat ? "max_completion_tokens" : "max_tokens"] = request.output_tokens;
  if (chat) {
    JsonArray& messages = body["messages"].emplace_array();
    for (const Message& message : request.messages)
      messages.push_back({{"role", message.role}, {"content", message.content}});
  } else {
    body["prompt"] = JsonArray(request.token_ids.begin(), request.token_ids.end());
  }
  MergePatch(server.extra_body.get_object(), body);
  return DumpJson(std::move(body));
}

// The state of one request, which libcurl passes to OnBody.
struct Transfer {
  CURL* handle;
  AnswerReader reader;
  // The response's body, if the HTTP status is not 200.
  std::string error_body;
  absl::Status status;
};

// Receives part of a response's body. This is libcurl's write callback.
size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  if (StatusCode(transfer.handle) != kOk) {
    transfer.error_body.append(data, size);
    return transfer.error_body.size() <= kMaxEventBytes ? size : CURL_WRITEFUNC_ERROR;
  }
  transfer.status = transfer.reader.Add({data, size}, Clock::now());
  return transfer.status.ok() ? size : CURL_WRITEFUNC_ERROR;
}

absl::StatusOr<Reply> Send(const Server& server, CURL* handle, const Request& request) {
  const std::string body = RequestBody(server, request);
  ConfigureHandle(handle, server.url, server.options.tls, server.options.timeout);
  curl_slist* headers = nullptr;
  for (const std::string& header : server.headers)
    headers = curl_slist_append(headers, header.c_str());
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, OnBody);
  Transfer transfer{.handle = handle, .reader = AnswerReader(request, Clock::now())};
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  const CURLcode result = curl_easy_perform(handle);
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, nullptr);
  curl_slist_free_all(headers);

  RETURN_IF_ERROR(transfer.status);
  if (const int code = StatusCode(handle); code > kOk) return HttpError(code, transfer.error_body);
  if (result == CURLE_OPERATION_TIMEDOUT)
    return absl::DeadlineExceededError("it could not connect in time, or --request-timeout passed");
  if (result != CURLE_OK) return absl::UnavailableError(curl_easy_strerror(result));
  return std::move(transfer.reader).Finish();
}

// Returns a Connection with its own curl handle, which keeps its socket open between requests.
Connection Connect(const std::shared_ptr<const Server>& server) {
  const std::shared_ptr<CURL> curl(curl_easy_init(), CurlCleanup());
  return [server, curl](const Request& request) -> absl::StatusOr<Reply> {
    absl::StatusOr<Reply> reply = Send(*server, curl.get(), request);
    if (!reply.ok()) return Annotate(reply.status(), server->url);
    return reply;
  };
}

}  // namespace

absl::StatusOr<Target> OpenHttpTarget(const HttpOptions& options) {
  std::string_view base = absl::StripSuffix(options.base_url, "/");
  if (!base.starts_with("http://") && !base.starts_with("https://"))
    return Invalid("--base-url ", options.base_url, " must begin with http:// or https://");
  // OpenAI's clients take a base URL with the version in it.
  if (options.endpoint.starts_with("/v1/")) base = absl::StripSuffix(base, "/v1");
  const auto server =
      std::make_shared<Server>(Server{.options = options,
                                      .url = absl::StrCat(base, options.endpoint),
                                      // The empty Expect header keeps libcurl from waiting for "100
                                      // Continue" before a large body.
                                      .headers = {"Content-Type: application/json", "Expect:"}});
  if (!options.api_key.empty())
    server->headers.push_back("Authorization: Bearer " + options.api_key);
  if (!options.extra_body.empty()) {
    server->extra_body = ParseJson(options.extra_body, {.strict = true}).value_or(Json());
    if (!server->extra_body.is_object()) return Invalid("--extra-body must be a JSON object");
  }
  if (options.model.empty()) {
    const std::string url = absl::StrCat(
        absl::StripSuffix(absl::StripSuffix(server->url, "/completions"), "/chat"), "/models");
    const absl::StatusOr<std::string> model = FirstModel(*server, url);
    if (!model.ok())
      return Annotate(model.status(), "no --model was given, and " + url + " failed");
    server->options.model = *model;
  }
  return Target{.model = server->options.model, .connect = [server] { return Connect(server); }};
}

}  // namespace shardwell::bench
