// Accepts connections, closes those that stall or are too many, and keeps the TLS context fresh.
// http_connection.cc serves each connection.
#include "base/net/http_server.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "base/host.h"
#include "base/net/http_connection.h"
#include "base/status.h"

namespace shardwell {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;

// Loads a server's TLS context. OpenSSL counts the references to it, so a connection may outlive
// the returned object.
absl::StatusOr<asio::ssl::context> LoadTls(const TlsFiles& files) {
  try {
    asio::ssl::context context(asio::ssl::context::tls_server);
    SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
    // Without a session id context, OpenSSL fails the handshake of a client that resumes a verified
    // session.
    constexpr unsigned char kSessionContext[] = "shardwell";
    SSL_CTX_set_session_id_context(context.native_handle(), kSessionContext,
                                   sizeof(kSessionContext));
    context.use_certificate_chain_file(files.cert);
    context.use_private_key_file(files.key, asio::ssl::context::pem);
    if (!files.ca.empty()) {
      context.load_verify_file(files.ca);
      context.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
    }
    return context;
  } catch (const boost::system::system_error& error) {
    return Invalid("cannot use ", files.cert, " and its key: ", error.code().message());
  }
}

void ConfigureSocket(Tcp::socket& socket) {
  const int fd = socket.native_handle();
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // The kernel would otherwise take megabytes of an answer that its client is not reading. Those
  // would hide a slow client's progress from the check for stalls.
  const int max_unsent_bytes = 128 << 10;
  setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &max_unsent_bytes, sizeof(max_unsent_bytes));
}

// Calls `action` for each of `connections`. It goes through a copy, since `action` may close one.
void ForEach(const HttpServerState::Connections& connections,
             const std::function<void(HttpConnection&)>& action) {
  for (const auto& connection : std::vector(connections.begin(), connections.end())) {
    action(*connection);
  }
}

}  // namespace

// The listening socket, and the thread that runs all I/O.
class HttpServer::Listener {
 public:
  Listener(Options options, MemoryBudget& budget, Handlers handlers)
      : state_{std::move(options), budget, std::move(handlers)} {}

  absl::Status Listen() {
    const Options& options = state_.options;
    RETURN_IF_ERROR(RefreshTls());
    try {
      const auto found = Tcp::resolver(io_).resolve(options.host, absl::StrCat(options.port));
      acceptor_ = Tcp::acceptor(io_, found.begin()->endpoint());
      port_ = acceptor_.local_endpoint().port();
      // Asio lets child processes inherit its sockets, and a worker would then hold the port.
      fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    } catch (const boost::system::system_error& error) {
      return absl::UnavailableError(absl::StrCat("cannot listen on ",
                                                 JoinHostPort(options.host, options.port), ": ",
                                                 error.code().message()));
    }
    Accept();
    CloseStalledConnections();
    thread_ = std::jthread([this] { io_.run(); });
    return absl::OkStatus();
  }

  // Runs `action` on the server's thread, for each connection that has an open request.
  void ForOpenRequests(std::function<void(HttpConnection&)> action) {
    asio::post(io_, [this, action = std::move(action)] { ForEach(state_.busy, action); });
  }

  void EndKeepAlive() {
    asio::post(io_, [this] {
      state_.keeps_alive = false;
      ForEach(state_.busy, &HttpConnection::EndKeepAlive);
      ForEach(state_.idle, &HttpConnection::EndKeepAlive);
    });
  }

  void Stop() {
    if (!thread_.joinable()) return;
    asio::post(io_, [this] {
      ForEach(state_.busy, &HttpConnection::Close);
      ForEach(state_.idle, &HttpConnection::Close);
      io_.stop();
    });
    thread_.join();
  }

  int port() const { return port_; }
  size_t open_requests() const { return state_.open_requests; }

 private:
  // Reloads the TLS files if that is due, so that a renewed certificate needs no restart. On an
  // error the old context stays in use.
  absl::Status RefreshTls() {
    const auto now = std::chrono::steady_clock::now();
    if (state_.options.tls.empty() || now < next_tls_reload_) return absl::OkStatus();
    next_tls_reload_ = now + std::chrono::seconds(kTlsRereadSeconds);
    ASSIGN_OR_RETURN(tls_, LoadTls(state_.options.tls));
    return absl::OkStatus();
  }

  void Accept() {
    acceptor_.async_accept([this](ErrorCode error, Tcp::socket socket) {
      if (error) {
        LOG_EVERY_N_SEC(WARNING, 60) << "cannot accept an HTTP connection: " << error.message();
        // The process is most likely out of file descriptors, so trying again at once would spin.
        retry_timer_.expires_after(std::chrono::milliseconds(100));
        return retry_timer_.async_wait([this](ErrorCode /*cancelled*/) { Accept(); });
      }
      ConfigureSocket(socket);
      MakeRoomForConnection();
      if (const absl::Status read = RefreshTls(); !read.ok()) LOG(WARNING) << read.message();
      std::make_shared<HttpConnection>(std::move(socket), tls_ ? &*tls_ : nullptr, state_)->Start();
      Accept();
    });
  }

  // Open requests never take all the connections, so there is always an idle one to close.
  void MakeRoomForConnection() {
    const size_t limit = state_.options.max_connections;
    if (state_.busy.size() + state_.idle.size() < limit) return;
    LOG_EVERY_N_SEC(WARNING, 60) << "the HTTP port has its limit of " << limit
                                 << " connections, so each new one closes the longest idle one";
    state_.idle.front()->Close();
  }

  // Closes the connections that have stalled, and does so again from time to time.
  void CloseStalledConnections() {
    constexpr int kChecksPerTimeout = 16;
    const auto timeout = absl::ToChronoMilliseconds(state_.options.stall_timeout);
    const auto close_if_stalled = [since = HttpConnection::Clock::now() -
                                           timeout](HttpConnection& c) { c.CloseIfStalled(since); };
    ForEach(state_.busy, close_if_stalled);
    ForEach(state_.idle, close_if_stalled);
    stall_timer_.expires_after(timeout / kChecksPerTimeout);
    stall_timer_.async_wait([this](ErrorCode /*cancelled*/) { CloseStalledConnections(); });
  }

  HttpServerState state_;
  std::optional<asio::ssl::context> tls_;
  std::chrono::steady_clock::time_point next_tls_reload_;
  asio::io_context io_{/*concurrency_hint=*/1};
  Tcp::acceptor acceptor_{io_};
  asio::steady_timer retry_timer_{io_};
  asio::steady_timer stall_timer_{io_};
  int port_ = 0;
  std::jthread thread_;
};

HttpServer::HttpServer(std::unique_ptr<Listener> listener) : listener_(std::move(listener)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): Stop throws only if memory has run out.
HttpServer::~HttpServer() { Stop(); }

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Options options, MemoryBudget& budget,
                                                              Handlers handlers) {
  CHECK_GT(options.max_connections, 1);
  auto listener = std::make_unique<Listener>(std::move(options), budget, std::move(handlers));
  RETURN_IF_ERROR(listener->Listen());
  return std::unique_ptr<HttpServer>(new HttpServer(std::move(listener)));
}

int HttpServer::port() const { return listener_->port(); }

size_t HttpServer::open_requests() const { return listener_->open_requests(); }

void HttpServer::EndKeepAlive() { listener_->EndKeepAlive(); }

void HttpServer::CutUploads(const absl::Status& why) {
  listener_->ForOpenRequests([why](HttpConnection& connection) { connection.CutUpload(why); });
}

void HttpServer::CloseOpenRequests() { listener_->ForOpenRequests(&HttpConnection::Close); }

void HttpServer::Stop() { listener_->Stop(); }

}  // namespace shardwell
