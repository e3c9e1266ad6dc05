// Implements HttpPool on libcurl's multi interface, which also reuses the connections.
#include "cli/batch/http_pool.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/units.h"

namespace shardwell::batch {
namespace {

void Prepare(CURL* handle, const Endpoint& endpoint, const std::string& path, int stall_seconds) {
  PrepareCurl(handle, endpoint.url + path, stall_seconds);
  if (endpoint.direct) curl_easy_setopt(handle, CURLOPT_PROXY, "");
}

std::vector<std::string> KeyHeaders(const Endpoint& endpoint) {
  if (endpoint.api_key.empty()) return {};
  return {"Authorization: Bearer " + endpoint.api_key};
}

}  // namespace

absl::StatusOr<HttpAnswer> Get(const Endpoint& endpoint, const std::string& path) {
  constexpr int kStallSeconds = 10;
  constexpr size_t kMaxBytes = 16 << 20;
  const Curl curl(curl_easy_init());
  Prepare(curl.get(), endpoint, path, kStallSeconds);
  ASSIGN_OR_RETURN(std::string body, FetchBody(curl.get(), KeyHeaders(endpoint), kMaxBytes));
  return HttpAnswer{StatusCode(curl.get()), std::move(body)};
}

struct HttpPool::Transfer {
  // This is libcurl's write callback.
  static size_t OnData(char* data, size_t /*item_size*/, size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    if (size > self.max_answer_bytes - self.answer.size()) return CURL_WRITEFUNC_ERROR;
    self.answer.append(data, size);
    return size;
  }

  absl::StatusOr<HttpAnswer> Finish(CURLcode code) {
    if (code == CURLE_OK) return HttpAnswer{StatusCode(curl.get()), std::move(answer)};
    if (code != CURLE_WRITE_ERROR) return absl::UnavailableError(ExplainCurlError(code));
    return absl::OutOfRangeError(
        absl::StrCat("the answer has over ", FormatBytes(max_answer_bytes)));
  }

  size_t tag = 0;
  size_t max_answer_bytes = 0;
  std::string body;
  std::string answer;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers{nullptr, curl_slist_free_all};
  Curl curl{curl_easy_init()};
};

HttpPool::HttpPool(Endpoint endpoint, size_t max_answer_bytes)
    : endpoint_(std::move(endpoint)),
      max_answer_bytes_(max_answer_bytes),
      multi_(curl_multi_init()) {}

HttpPool::~HttpPool() {
  for (const auto& [handle, transfer] : transfers_) curl_multi_remove_handle(multi_, handle);
  transfers_.clear();
  curl_multi_cleanup(multi_);
}

void HttpPool::Post(size_t tag, const std::string& request_id, Request request) {
  auto transfer = std::make_unique<Transfer>();
  transfer->tag = tag;
  transfer->max_answer_bytes = max_answer_bytes_;
  transfer->body = std::move(request.body);
  std::vector<std::string> headers = KeyHeaders(endpoint_);
  // The empty Expect header keeps libcurl from waiting for "100 Continue" before a large body.
  headers.insert(headers.end(),
                 {"Content-Type: application/json", "Expect:", "X-Request-Id: " + request_id});
  for (const std::string& header : headers)
    transfer->headers.reset(curl_slist_append(transfer->headers.release(), header.c_str()));

  CURL* handle = transfer->curl.get();
  // A request may wait silently in a long queue, so only TCP's own probes find a dead server.
  Prepare(handle, endpoint_, request.path, /*stall_seconds=*/0);
  curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, transfer->headers.get());
  curl_easy_setopt(handle, CURLOPT_POSTFIELDS, transfer->body.c_str());
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, Transfer::OnData);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer.get());
  curl_multi_add_handle(multi_, handle);
  transfers_.emplace(handle, std::move(transfer));
}

std::vector<HttpPool::Ended> HttpPool::Wait(absl::Duration timeout) {
  curl_multi_poll(multi_, nullptr, 0, static_cast<int>(absl::ToInt64Milliseconds(timeout)),
                  nullptr);
  int count = 0;
  curl_multi_perform(multi_, &count);
  std::vector<Ended> ended;
  while (const CURLMsg* message = curl_multi_info_read(multi_, &count)) {
    if (message->msg != CURLMSG_DONE) continue;
    const auto node = transfers_.extract(message->easy_handle);
    ended.push_back({node.mapped()->tag, node.mapped()->Finish(message->data.result)});
    curl_multi_remove_handle(multi_, node.key());
  }
  return ended;
}

}  // namespace shardwell::batch
