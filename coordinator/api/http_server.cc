#include "coordinator/api/http_server.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cerrno>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "base/host.h"
#include "base/status.h"
#include "coordinator/api/limits.h"

namespace shardwell {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;

// How long a client may take to send a request, or to take one write.
constexpr std::chrono::seconds kClientTimeout(120);
constexpr uint32_t kMaxHeaderBytes = 64 << 10;

// Everything here runs on the server's thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Tcp::socket socket, const HttpServer::Handlers& handlers)
      : socket_(std::move(socket)), timer_(socket_.get_executor()), handlers_(handlers) {}

  void ReadRequest() {
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxRequestBytes);
    StartTimer();
    http::async_read_header(socket_, buffer_, *parser_, Then(&Connection::OnHeader));
  }

  // Runs `action` on the server's thread.
  void Post(std::function<void(Connection&)> action) {
    asio::post(timer_.get_executor(),
               [self = shared_from_this(), action = std::move(action)] { action(*self); });
  }

  void Respond(int status, const std::string& json) {
    Write(absl::StrCat(Head(status, "application/json"), "Content-Length: ", json.size(),
                       "\r\n\r\n", head_only_ ? "" : json),
          /*last=*/true);
  }

  void Stream(const std::string& events, bool last) {
    std::string bytes;
    if (!std::exchange(streaming_, true)) {
      keep_alive_ &= chunked_;
      bytes = absl::StrCat(Head(200, "text/event-stream"), "Cache-Control: no-cache\r\n",
                           chunked_ ? "Transfer-Encoding: chunked\r\n" : "", "\r\n");
    }
    if (!chunked_) return Write(bytes + events, last);
    absl::StrAppend(&bytes, absl::Hex(events.size()), "\r\n", events, "\r\n",
                    last ? "0\r\n\r\n" : "");
    Write(bytes, last);
  }

  void OnDisconnect(uint64_t request, std::function<void()> action) {
    if (request != request_) return;
    socket_.is_open() ? void(on_disconnect_ = std::move(action)) : action();
  }

 private:
  using Step = void (Connection::*)(ErrorCode);

  std::function<void(ErrorCode, size_t)> Then(Step step) {
    return [self = shared_from_this(), step](ErrorCode error, size_t /*bytes*/) {
      ((*self).*step)(error);
    };
  }

  void StartTimer() {
    timer_.expires_after(kClientTimeout);
    timer_.async_wait([self = shared_from_this()](ErrorCode cancelled) {
      if (!cancelled) self->Close();
    });
  }

  void OnHeader(ErrorCode error) {
    if (error) return OnRequest(error);
    if (absl::EqualsIgnoreCase(parser_->get()[http::field::expect], "100-continue")) {
      constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
      return asio::async_write(socket_, asio::buffer(kContinue), Then(&Connection::ReadBody));
    }
    ReadBody(error);
  }

  void ReadBody(ErrorCode error) {
    if (error) return Close();
    http::async_read(socket_, buffer_, *parser_, Then(&Connection::OnRequest));
  }

  void OnRequest(ErrorCode error);

  void Refuse(int status, const std::string& message) {
    keep_alive_ = head_only_ = false;
    Respond(status, handlers_.error_body(status, message));
  }

  // Reads on while a request is served, to see the stream end. Pipelined requests are kept.
  void WatchForDisconnect() {
    socket_.async_wait(Tcp::socket::wait_read,
                       [self = shared_from_this(), request = request_](ErrorCode error) {
                         if (!error && request == self->request_) self->ReadAhead();
                       });
  }

  void ReadAhead() {
    const auto room = buffer_.prepare(kMaxHeaderBytes);
    const ssize_t got = recv(socket_.native_handle(), room.data(), room.size(), MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
      if (!answered_) Close();
      return;
    }
    if (got > 0) buffer_.commit(got);
    if (buffer_.size() < kMaxRequestBytes) WatchForDisconnect();
  }

  std::string Head(int status, std::string_view type) const {
    const std::string_view reason = http::obsolete_reason(http::int_to_status(status));
    return absl::StrCat("HTTP/1.1 ", status, " ", reason, "\r\nContent-Type: ", type,
                        "\r\nConnection: ", keep_alive_ ? "keep-alive" : "close", "\r\n");
  }

  void Write(const std::string& bytes, bool last) {
    if (!socket_.is_open()) return;
    if (unsent_.size() > kMaxUnsentBytes) return Close();
    unsent_ += bytes;
    answered_ = last;
    if (sending_.empty()) OnWritten({});
  }

  void OnWritten(ErrorCode error) {
    if (error) return Close();
    timer_.cancel();
    sending_ = std::exchange(unsent_, {});
    if (!sending_.empty()) {
      StartTimer();
      asio::async_write(socket_, asio::buffer(sending_), Then(&Connection::OnWritten));
    } else if (answered_) {
      ++request_;
      on_disconnect_ = nullptr;
      answered_ = streaming_ = false;
      keep_alive_ ? ReadRequest() : Linger();
    }
  }

  // Closing with unread input would reset the connection, and the client could lose the answer.
  void Linger() {
    ErrorCode error;
    error = socket_.shutdown(Tcp::socket::shutdown_send, error);
    StartTimer();
    Discard(error);
  }

  void Discard(ErrorCode error) {
    if (error) return Close();
    socket_.async_read_some(buffer_.prepare(kMaxHeaderBytes), Then(&Connection::Discard));
  }

  void Close() {
    ErrorCode ignored;
    ignored = socket_.close(ignored);
    timer_.cancel();
    if (on_disconnect_) std::exchange(on_disconnect_, nullptr)();
  }

  Tcp::socket socket_;
  asio::steady_timer timer_;
  const HttpServer::Handlers& handlers_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  uint64_t request_ = 0;  // How many have been answered.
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

  void Send(int status, std::string json) override {
    connection_->Post([status, json = std::move(json)](Connection& c) { c.Respond(status, json); });
  }
  void SendEvents(std::string events, bool last) override {
    connection_->Post(
        [events = std::move(events), last](Connection& c) { c.Stream(events, last); });
  }
  void OnDisconnect(std::function<void()> action) override {
    connection_->Post([request = request_, action = std::move(action)](Connection& c) {
      c.OnDisconnect(request, action);
    });
  }

 private:
  const std::shared_ptr<Connection> connection_;
  const uint64_t request_;
};

void Connection::OnRequest(ErrorCode error) {
  timer_.cancel();
  if (error == http::error::body_limit) {
    return Refuse(413, absl::StrCat("the body is larger than ", kMaxRequestBytes, " bytes"));
  }
  if (error && error != http::error::end_of_stream && socket_.is_open()) {
    return Refuse(400, "not an HTTP/1.1 request: " + error.message());
  }
  if (error) return Close();
  http::request<http::string_body> request = parser_->release();
  keep_alive_ = request.keep_alive();
  chunked_ = request.version() >= 11;
  head_only_ = request.method() == http::verb::head;
  const std::string_view target = request.target();
  WatchForDisconnect();
  handlers_.request({head_only_ ? "GET" : std::string(request.method_string()),
                     std::string(target.substr(0, target.find('?'))), std::move(request.body())},
                    std::make_shared<Reply>(shared_from_this(), request_));
}

}  // namespace

class HttpServer::Listener {
 public:
  explicit Listener(Handlers handlers) : handlers_(std::move(handlers)) {}
  ~Listener() { io_.stop(); }

  void Stop() {
    if (!thread_.joinable()) return;
    asio::post(io_, [this] { io_.stop(); });
    thread_.join();
  }

  absl::Status Listen(const std::string& host, int port) {
    try {
      const auto found = Tcp::resolver(io_).resolve(host, absl::StrCat(port));
      acceptor_ = Tcp::acceptor(io_, found.begin()->endpoint());
      port_ = acceptor_.local_endpoint().port();
      // Asio leaves its sockets to be inherited, and a worker would then hold the port.
      fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    } catch (const boost::system::system_error& error) {
      return absl::UnavailableError(absl::StrCat("cannot listen on ", JoinHostPort(host, port),
                                                 ": ", error.code().message()));
    }
    Accept();
    thread_ = std::jthread([this] { io_.run(); });
    return absl::OkStatus();
  }

  int port() const { return port_; }

 private:
  void Accept() {
    acceptor_.async_accept([this](ErrorCode error, Tcp::socket socket) {
      if (error) {
        // Out of descriptors, most likely: trying again at once would spin.
        pause_.expires_after(std::chrono::milliseconds(100));
        return pause_.async_wait([this](ErrorCode /*cancelled*/) { Accept(); });
      }
      fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
      error = socket.set_option(Tcp::no_delay(true), error);
      std::make_shared<Connection>(std::move(socket), handlers_)->ReadRequest();
      Accept();
    });
  }

  const Handlers handlers_;
  asio::io_context io_{1};
  Tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  int port_ = 0;
  std::jthread thread_;
};

HttpServer::HttpServer(Handlers handlers)
    : listener_(std::make_unique<Listener>(std::move(handlers))) {}

HttpServer::~HttpServer() = default;

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              Handlers handlers) {
  std::unique_ptr<HttpServer> self(new HttpServer(std::move(handlers)));
  RETURN_IF_ERROR(self->listener_->Listen(host, port));
  return self;
}

void HttpServer::Stop() { listener_->Stop(); }

int HttpServer::port() const { return listener_->port(); }

}  // namespace shardwell
