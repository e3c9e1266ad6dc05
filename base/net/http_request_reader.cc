// Feeds Beast's parser, and turns its errors into statuses.
#include "base/net/http_request_reader.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/net/limits.h"
#include "base/status.h"

namespace shardwell {
namespace {

namespace http = boost::beast::http;

constexpr uint32_t kMaxHeaderBytes = 64 << 10;
// Beast takes about a hundred bytes for each header, and a header may be as short as four.
constexpr size_t kMemoryPerHeaderByte = 32;
constexpr uint64_t kShortBodyBytes = 16 << 10;

}  // namespace

HttpRequestReader::HttpRequestReader(MemoryBudget& budget)
    : memory_(std::make_shared<MemoryReservation>(budget)) {
  parser_.header_limit(kMaxHeaderBytes);
  parser_.body_limit(kMaxRequestBytes);
}

absl::StatusOr<HttpRequestReader::Progress> HttpRequestReader::Read(
    boost::beast::flat_buffer& input) {
  while (!parser_.is_done() && input.size() > 0) {
    const bool had_headers = parser_.is_header_done();
    boost::system::error_code error;
    const size_t consumed = parser_.put(input.data(), error);
    input.consume(consumed);
    if (!had_headers) header_bytes_ += consumed;
    if (error == http::error::need_more) break;
    if (error == http::error::body_limit) {
      return absl::OutOfRangeError(
          absl::StrCat("the body is larger than ", kMaxRequestBytes, " bytes"));
    }
    if (error) return Invalid("not an HTTP/1.1 request: ", error.message());
    if (!had_headers && parser_.is_header_done()) return Progress::kHasHeaders;
  }
  if (parser_.is_done()) return Progress::kComplete;
  if (!parser_.is_header_done()) {
    RETURN_IF_ERROR(Reserve(header_bytes_ + input.size(), /*body_bytes=*/0));
  } else if (parser_.chunked()) {
    // Beast keeps a chunk's own header in `input` until it has ended.
    if (input.size() > kMaxHeaderBytes) return Invalid("not an HTTP/1.1 request: bad chunk");
    RETURN_IF_ERROR(Reserve(header_bytes_, parser_.get().body().capacity()));
  }
  return Progress::kNeedsInput;
}

absl::Status HttpRequestReader::ReserveBody() {
  if (parser_.is_done()) return absl::OkStatus();
  return Reserve(header_bytes_, parser_.content_length().value_or(0));
}

absl::Status HttpRequestReader::Reserve(size_t header_bytes, size_t body_bytes) {
  return memory_->TryResize(header_bytes * kMemoryPerHeaderByte + body_bytes);
}

HttpCall HttpRequestReader::TakeCall() {
  auto& request = parser_.get();
  const std::string_view target = request.target();
  HttpCall call{.method = is_head() ? "GET" : std::string(request.method_string()),
                .path = std::string(target.substr(0, target.find('?'))),
                .body = std::move(request.body()),
                .memory = memory_};
  for (const auto& field : request) {
    call.headers.emplace(absl::AsciiStrToLower(std::string_view(field.name_string())),
                         field.value());
  }
  return call;
}

bool HttpRequestReader::has_short_body() const {
  if (parser_.is_done()) return true;
  return !parser_.chunked() && parser_.content_length().value_or(0) <= kShortBodyBytes;
}

bool HttpRequestReader::expects_continue() const {
  return !parser_.is_done() &&
         absl::EqualsIgnoreCase(parser_.get()[http::field::expect], "100-continue");
}

}  // namespace shardwell
