// Reads one HTTP request from the bytes of a connection. Only HttpConnection uses it.
#ifndef SHARDWELL_BASE_NET_HTTP_REQUEST_READER_H_
#define SHARDWELL_BASE_NET_HTTP_REQUEST_READER_H_

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "base/memory_budget.h"
#include "base/net/http_server.h"

namespace shardwell {

// Parses a request with Beast, within the limits on its size, and reserves memory for what has
// arrived and for the body that the headers announce. It is not thread-safe.
class HttpRequestReader {
 public:
  enum class Progress : uint8_t {
    kNeedsInput,
    // The headers have just ended. Call ReserveBody, or give up on the request.
    kHasHeaders,
    kComplete,
  };

  explicit HttpRequestReader(MemoryBudget& budget);

  // Consumes bytes of `input`. After an error, the rest of the request cannot be read.
  absl::StatusOr<Progress> Read(boost::beast::flat_buffer& input);
  // Reserves the memory for the body. A request that has none needs no memory, and never fails.
  absl::Status ReserveBody();

  // Returns the request as far as it has been read. The body, if there is one, is moved out.
  HttpCall TakeCall();

  // Returns whether the body is known to be so short that it is cheaper to read it, even for a
  // refused request, than to close the connection.
  bool has_short_body() const;
  bool has_begun() const { return parser_.got_some(); }
  bool expects_continue() const;
  bool is_head() const { return parser_.get().method() == boost::beast::http::verb::head; }
  bool keep_alive() const { return parser_.is_done() && parser_.get().keep_alive(); }
  // Returns whether the client speaks HTTP/1.1, which Beast numbers as 11.
  bool understands_chunks() const { return parser_.get().version() >= 11; }

 private:
  absl::Status Reserve(size_t header_bytes, size_t body_bytes);

  boost::beast::http::request_parser<boost::beast::http::string_body> parser_;
  const std::shared_ptr<MemoryReservation> memory_;
  size_t header_bytes_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_HTTP_REQUEST_READER_H_
