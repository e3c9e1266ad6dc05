#include "base/net/http_connection.h"

#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl.hpp>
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

// How long a client may take to send a request, or to take one write.
constexpr std::chrono::seconds kClientTimeout(120);
constexpr uint32_t kMaxHeaderBytes = 64 << 10;

// Everything here runs on the server's thread. It reads on while a request is served, to see the
// client go; pipelined requests wait in the input.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Tcp::socket socket, asio::ssl::context* tls, const HttpServer::Handlers& handlers)
      : socket_(std::move(socket)), timer_(socket_.get_executor()), handlers_(handlers) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  void Start() {
    if (!tls_) return AwaitRequest();
    StartTimer();
    tls_->async_handshake(asio::ssl::stream_base::server,
                          [self = shared_from_this()](ErrorCode error) {
                            error ? self->Close() : self->AwaitRequest();
                          });
  }

  // Runs `action` on the server's thread.
  void Post(std::function<void(Connection&)> action) {
    asio::post(timer_.get_executor(),
               [self = shared_from_this(), action = std::move(action)] { action(*self); });
  }

  void Respond(int status, const std::string& headers, const std::string& body) {
    Write(absl::StrCat(Head(status), headers, "Content-Length: ", body.size(), "\r\n\r\n",
                       head_only_ ? "" : body),
          /*last=*/true);
  }

  void Stream(const std::string& headers, const std::string& events, bool last) {
    std::string bytes;
    if (!std::exchange(streaming_, true)) {
      keep_alive_ &= chunked_;
      bytes = absl::StrCat(Head(200), headers,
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

  void OnDisconnect(uint64_t request, std::function<void()> action) {
    if (request != request_) return;
    socket_.is_open() ? void(on_disconnect_ = std::move(action)) : action();
  }

 private:
  using Step = void (Connection::*)(ErrorCode, size_t);

  std::function<void(ErrorCode, size_t)> Then(Step step) {
    return std::bind_front(step, shared_from_this());
  }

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

  void Read() {
    if (input_.size() >= kMaxRequestBytes || std::exchange(reading_, true)) return;
    const auto room = asio::buffer(piece_);
    tls_ ? tls_->async_read_some(room, Then(&Connection::OnRead))
         : socket_.async_read_some(room, Then(&Connection::OnRead));
  }

  void OnRead(ErrorCode error, size_t bytes) {
    reading_ = false;
    if (error) return answered_ ? void() : Close();
    if (!lingering_)
      input_.commit(asio::buffer_copy(input_.prepare(bytes), asio::buffer(piece_, bytes)));
    Parse();
    Read();
  }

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

  void Dispatch();

  void Refuse(int status, const std::string& message) {
    parser_.reset();
    keep_alive_ = head_only_ = false;
    Respond(status, "Content-Type: application/json\r\n", handlers_.error_body(status, message));
  }

  std::string Head(int status) const {
    const std::string_view reason = http::obsolete_reason(http::int_to_status(status));
    return absl::StrCat("HTTP/1.1 ", status, " ", reason,
                        "\r\nConnection: ", keep_alive_ ? "keep-alive" : "close", "\r\n");
  }

  void Write(const std::string& bytes, bool last) {
    if (!socket_.is_open()) return;
    if (unsent_.size() > kMaxUnsentBytes) return Close();
    unsent_ += bytes;
    answered_ = last;
    if (sending_.empty()) OnWritten({}, 0);
  }

  void OnWritten(ErrorCode error, size_t /*bytes*/) {
    if (error) return Close();
    if (!parser_) timer_.cancel();
    sending_ = std::exchange(unsent_, {});
    if (!sending_.empty()) {
      StartTimer();
      const auto bytes = asio::buffer(sending_);
      tls_ ? asio::async_write(*tls_, bytes, Then(&Connection::OnWritten))
           : asio::async_write(socket_, bytes, Then(&Connection::OnWritten));
    } else if (answered_) {
      ++request_;
      on_disconnect_ = nullptr;
      answered_ = streaming_ = false;
      keep_alive_ ? AwaitRequest() : Linger();
    }
  }

  // Closing with unread input would reset the connection, and the client could lose the answer.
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
    if (on_disconnect_) std::exchange(on_disconnect_, nullptr)();
  }

  Tcp::socket socket_;
  std::optional<asio::ssl::stream<Tcp::socket&>> tls_;
  asio::steady_timer timer_;
  const HttpServer::Handlers& handlers_;
  std::array<char, 16 << 10> piece_;  // The largest TLS record.
  boost::beast::flat_buffer input_;
  std::optional<http::request_parser<http::string_body>> parser_;  // While a request is awaited.
  uint64_t request_ = 0;                                           // How many have been answered.
  bool reading_ = false;
  bool lingering_ = false;
  bool keep_alive_ = false;
  bool chunked_ = false;
  bool head_only_ = false;
  bool streaming_ = false;
  bool answered_ = false;
  std::string sending_;
  std::string unsent_;
  std::function<void()> on_disconnect_;
};

class Reply final : public HttpReply {
 public:
  Reply(std::shared_ptr<Connection> connection, uint64_t request)
      : connection_(std::move(connection)), request_(request) {}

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
    connection_->Post([request = request_, action = std::move(action)](Connection& c) {
      c.OnDisconnect(request, action);
    });
  }

 private:
  const std::shared_ptr<Connection> connection_;
  const uint64_t request_;
  std::string headers_;
};

void Connection::Dispatch() {
  if (sending_.empty()) timer_.cancel();
  http::request<http::string_body> request = parser_->release();
  parser_.reset();
  keep_alive_ = request.keep_alive();
  chunked_ = request.version() >= 11;
  head_only_ = request.method() == http::verb::head;
  const std::string_view target = request.target();
  HttpCall call{head_only_ ? "GET" : std::string(request.method_string()),
                std::string(target.substr(0, target.find('?'))), std::move(request.body())};
  for (const auto& field : request) {
    call.headers.emplace(absl::AsciiStrToLower(std::string_view(field.name_string())),
                         field.value());
  }
  handlers_.request(std::move(call), std::make_shared<Reply>(shared_from_this(), request_));
}

}  // namespace

void ServeHttp(Tcp::socket socket, asio::ssl::context* tls, const HttpServer::Handlers& handlers) {
  std::make_shared<Connection>(std::move(socket), tls, handlers)->Start();
}

}  // namespace shardwell
