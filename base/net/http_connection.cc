// The state machine of one HTTP connection. Beast parses the requests and frames the chunks.
#include "base/net/http_connection.h"

#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/net/limits.h"

namespace shardwell {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;

// How long a client may take to send a request, or to receive one write.
constexpr std::chrono::seconds kClientTimeout(120);
constexpr uint32_t kMaxHeaderBytes = 64 << 10;

// One client's connection, which its pending operations and Reply objects keep alive. Every
// function but Post runs on the server's thread. It keeps reading while a request is served, to
// notice if the client disconnects. Pipelined requests wait in `input_` until the response has been
// sent.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Tcp::socket socket, asio::ssl::context* tls, const HttpServer::Handlers& handlers)
      : socket_(std::move(socket)), timer_(socket_.get_executor()), handlers_(handlers) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  // Does the TLS handshake, if there is one, and then waits for the first request.
  void Start() {
    if (!tls_) return AwaitRequest();
    StartTimer();
    tls_->async_handshake(asio::ssl::stream_base::server,
                          [self = shared_from_this()](ErrorCode error) {
                            if (error) return self->Close();
                            self->AwaitRequest();
                          });
  }

  // Runs `action` on the server's thread.
  void Post(std::function<void(Connection&)> action) {
    asio::post(timer_.get_executor(),
               [self = shared_from_this(), action = std::move(action)] { action(*self); });
  }

  // Sends a whole response. Each line of `headers` ends in CRLF.
  void Respond(int status, const std::string& headers, const std::string& body) {
    Write(absl::StrCat(StatusAndConnectionLines(status), headers, "Content-Length: ", body.size(),
                       "\r\n\r\n", is_head_request_ ? "" : body),
          /*last=*/true);
  }

  // Sends server-sent events. The first call for a response also sends its status and `headers`.
  void Stream(const std::string& headers, const std::string& events, bool last) {
    std::string bytes;
    if (!streaming_) {
      streaming_ = true;
      // Without chunks, as in HTTP/1.0, only closing the connection can end the stream.
      keep_alive_ &= chunked_;
      bytes = absl::StrCat(StatusAndConnectionLines(200), headers,
                           "Content-Type: text/event-stream\r\nCache-Control: no-cache\r\n",
                           chunked_ ? "Transfer-Encoding: chunked\r\n" : "", "\r\n");
    }
    if (!chunked_) return Write(bytes + events, last);
    // An empty chunk would end the stream.
    if (!events.empty())
      bytes += boost::beast::buffers_to_string(http::make_chunk(asio::buffer(events)));
    if (last) bytes += boost::beast::buffers_to_string(http::make_chunk_last());
    Write(bytes, last);
  }

  // Arranges for `action` to run if the connection closes, unless request number `request` has been
  // answered already.
  void OnDisconnect(uint64_t request, std::function<void()> action) {
    if (request != request_number_) return;
    if (!socket_.is_open()) return action();
    on_disconnect_ = std::move(action);
  }

 private:
  using IoHandler = void (Connection::*)(ErrorCode, size_t);

  // Returns a completion handler that keeps this connection alive.
  std::function<void(ErrorCode, size_t)> Callback(IoHandler handler) {
    return std::bind_front(handler, shared_from_this());
  }

  // Closes the connection after kClientTimeout, unless the timer is cancelled or restarted first.
  void StartTimer() {
    timer_.expires_after(kClientTimeout);
    timer_.async_wait([self = shared_from_this()](ErrorCode cancelled) {
      if (!cancelled) self->Close();
    });
  }

  void AwaitRequest() {
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxRequestBytes);
    StartTimer();
    Parse();
    Read();
  }

  // Starts a read, unless one is pending or `input_` is full.
  void Read() {
    if (input_.size() >= kMaxRequestBytes || reading_) return;
    reading_ = true;
    const auto buffer = asio::buffer(read_buffer_);
    if (tls_) {
      tls_->async_read_some(buffer, Callback(&Connection::OnRead));
    } else {
      socket_.async_read_some(buffer, Callback(&Connection::OnRead));
    }
  }

  void OnRead(ErrorCode error, size_t bytes) {
    reading_ = false;
    if (error) {
      // A client that has stopped sending may still read a response that is complete.
      if (!response_complete_) Close();
      return;
    }
    if (!lingering_)
      input_.commit(asio::buffer_copy(input_.prepare(bytes), asio::buffer(read_buffer_, bytes)));
    Parse();
    Read();
  }

  // Feeds `input_` to the parser, if a request is awaited, and dispatches the request once it is
  // complete.
  void Parse() {
    while (parser_ && input_.size() > 0) {
      const bool had_header = parser_->is_header_done();
      ErrorCode error;
      input_.consume(parser_->put(input_.data(), error));
      if (error == http::error::need_more) return;
      if (error == http::error::body_limit) {
        return Refuse(413, absl::StrCat("the body is larger than ", kMaxRequestBytes, " bytes"));
      }
      if (error) return Refuse(400, "not an HTTP/1.1 request: " + error.message());
      if (parser_->is_done()) return Dispatch();
      if (!had_header && parser_->is_header_done() &&
          absl::EqualsIgnoreCase(parser_->get()[http::field::expect], "100-continue")) {
        Write("HTTP/1.1 100 Continue\r\n\r\n", /*last=*/false);
      }
    }
  }

  // Hands the parsed request to the server's handler.
  void Dispatch();

  // Answers a request that cannot be parsed, and ends the connection after that.
  void Refuse(int status, const std::string& message) {
    parser_.reset();
    keep_alive_ = is_head_request_ = false;
    Respond(status, "Content-Type: application/json\r\n", handlers_.error_body(status, message));
  }

  std::string StatusAndConnectionLines(int status) const {
    const std::string_view reason = http::obsolete_reason(http::int_to_status(status));
    return absl::StrCat("HTTP/1.1 ", status, " ", reason,
                        "\r\nConnection: ", keep_alive_ ? "keep-alive" : "close", "\r\n");
  }

  // Queues `bytes`, which end the response if `last` is set. It disconnects a client that is too
  // far behind.
  void Write(const std::string& bytes, bool last) {
    if (!socket_.is_open()) return;
    if (unsent_.size() > kMaxUnsentBytes) return Close();
    unsent_ += bytes;
    response_complete_ = last;
    if (sending_.empty()) OnWritten({}, 0);
  }

  // Starts the next write or, if the whole response has been sent, moves on to the next request.
  // Write also calls this, when no write is pending.
  void OnWritten(ErrorCode error, size_t /*bytes*/) {
    if (error) return Close();
    if (!parser_) timer_.cancel();
    sending_ = std::exchange(unsent_, {});
    if (!sending_.empty()) {
      StartTimer();
      const auto bytes = asio::buffer(sending_);
      if (tls_) {
        asio::async_write(*tls_, bytes, Callback(&Connection::OnWritten));
      } else {
        asio::async_write(socket_, bytes, Callback(&Connection::OnWritten));
      }
    } else if (response_complete_) {
      ++request_number_;
      on_disconnect_ = nullptr;
      response_complete_ = streaming_ = false;
      if (keep_alive_) {
        AwaitRequest();
      } else {
        Linger();
      }
    }
  }

  // Stops sending, and discards input until the client closes or times out. Closing with unread
  // input would reset the connection, and the client could lose the response.
  void Linger() {
    ErrorCode ignored;
    ignored = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    lingering_ = true;
    input_.clear();
    StartTimer();
    Read();
  }

  void Close() {
    ErrorCode ignored;
    ignored = socket_.close(ignored);
    timer_.cancel();
    const std::function<void()> action = std::exchange(on_disconnect_, nullptr);
    if (action) action();
  }

  Tcp::socket socket_;
  std::optional<asio::ssl::stream<Tcp::socket&>> tls_;
  asio::steady_timer timer_;
  const HttpServer::Handlers& handlers_;
  // This buffer has the size of the largest TLS record.
  std::array<char, 16 << 10> read_buffer_;
  // The bytes that have been read and not yet parsed.
  boost::beast::flat_buffer input_;
  // The parser exists only while a request is awaited.
  std::optional<http::request_parser<http::string_body>> parser_;
  // The number of requests that have been answered, which identifies the current one.
  uint64_t request_number_ = 0;
  bool reading_ = false;
  bool lingering_ = false;
  bool keep_alive_ = false;
  bool chunked_ = false;
  bool is_head_request_ = false;
  bool streaming_ = false;
  // Whether the last bytes of the current response have been queued.
  bool response_complete_ = false;
  // The bytes of the pending write, and those that wait for it to end.
  std::string sending_;
  std::string unsent_;
  std::function<void()> on_disconnect_;
};

// The HttpReply for one request. It posts each call to the connection's thread.
class Reply final : public HttpReply {
 public:
  Reply(std::shared_ptr<Connection> connection, uint64_t request)
      : connection_(std::move(connection)), request_number_(request) {}

  void AddHeader(std::string_view name, std::string_view value) override {
    absl::StrAppend(&headers_, name, ": ", value, "\r\n");
  }
  void Send(int status, std::string_view type, std::string body) override {
    AddHeader("Content-Type", type);
    connection_->Post([status, headers = headers_, body = std::move(body)](Connection& c) {
      c.Respond(status, headers, body);
    });
  }
  void SendEvents(std::string events, bool last) override {
    connection_->Post([headers = std::exchange(headers_, {}), events = std::move(events),
                       last](Connection& c) { c.Stream(headers, events, last); });
  }
  void OnDisconnect(std::function<void()> action) override {
    connection_->Post([request = request_number_, action = std::move(action)](Connection& c) {
      c.OnDisconnect(request, action);
    });
  }

 private:
  const std::shared_ptr<Connection> connection_;
  const uint64_t request_number_;
  std::string headers_;
};

void Connection::Dispatch() {
  if (sending_.empty()) timer_.cancel();
  http::request<http::string_body> request = parser_->release();
  parser_.reset();
  keep_alive_ = request.keep_alive();
  chunked_ = request.version() >= 11;  // Beast numbers HTTP/1.1 as 11.
  is_head_request_ = request.method() == http::verb::head;
  const std::string_view target = request.target();
  HttpCall call{is_head_request_ ? "GET" : std::string(request.method_string()),
                std::string(target.substr(0, target.find('?'))), std::move(request.body())};
  for (const auto& field : request) {
    call.headers.emplace(absl::AsciiStrToLower(std::string_view(field.name_string())),
                         field.value());
  }
  handlers_.request(std::move(call), std::make_shared<Reply>(shared_from_this(), request_number_));
}

}  // namespace

void ServeHttp(Tcp::socket socket, asio::ssl::context* tls, const HttpServer::Handlers& handlers) {
  std::make_shared<Connection>(std::move(socket), tls, handlers)->Start();
}

}  // namespace shardwell
