// Accepts connections and keeps the TLS context fresh. http_connection.cc serves each connection.
#include "base/net/http_server.h"

#include <fcntl.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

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

}  // namespace

// The listening socket, and the thread that runs all I/O.
class HttpServer::Listener {
 public:
  explicit Listener(Handlers handlers) : handlers_(std::move(handlers)) {}
  ~Listener() { io_.stop(); }

  void Stop() {
    if (!thread_.joinable()) return;
    asio::post(io_, [this] { io_.stop(); });
    thread_.join();
  }

  absl::Status Listen(const std::string& host, int port, const TlsFiles& tls) {
    tls_files_ = tls;
    RETURN_IF_ERROR(RefreshTls());
    try {
      const auto found = Tcp::resolver(io_).resolve(host, absl::StrCat(port));
      acceptor_ = Tcp::acceptor(io_, found.begin()->endpoint());
      port_ = acceptor_.local_endpoint().port();
      // Asio lets child processes inherit its sockets, and a worker would then hold the port.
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
  // Reloads the TLS files if that is due, so that a renewed certificate needs no restart. On an
  // error the old context stays in use.
  absl::Status RefreshTls() {
    const auto now = std::chrono::steady_clock::now();
    if (tls_files_.empty() || now < next_tls_reload_) return absl::OkStatus();
    next_tls_reload_ = now + std::chrono::seconds(kTlsRereadSeconds);
    ASSIGN_OR_RETURN(tls_, LoadTls(tls_files_));
    return absl::OkStatus();
  }

  void Accept() {
    acceptor_.async_accept([this](ErrorCode error, Tcp::socket socket) {
      if (error) {
        // The process is most likely out of file descriptors, so trying again at once would spin.
        retry_timer_.expires_after(std::chrono::milliseconds(100));
        return retry_timer_.async_wait([this](ErrorCode /*cancelled*/) { Accept(); });
      }
      fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
      error = socket.set_option(Tcp::no_delay(true), error);
      if (const absl::Status read = RefreshTls(); !read.ok()) LOG(WARNING) << read.message();
      ServeHttp(std::move(socket), tls_ ? &*tls_ : nullptr, handlers_);
      Accept();
    });
  }

  const Handlers handlers_;
  TlsFiles tls_files_;
  std::optional<asio::ssl::context> tls_;
  std::chrono::steady_clock::time_point next_tls_reload_;
  asio::io_context io_{/*concurrency_hint=*/1};
  Tcp::acceptor acceptor_{io_};
  asio::steady_timer retry_timer_{io_};
  int port_ = 0;
  std::jthread thread_;
};

HttpServer::HttpServer(Handlers handlers)
    : listener_(std::make_unique<Listener>(std::move(handlers))) {}

HttpServer::~HttpServer() = default;

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              const TlsFiles& tls,
                                                              Handlers handlers) {
  std::unique_ptr<HttpServer> self(new HttpServer(std::move(handlers)));
  RETURN_IF_ERROR(self->listener_->Listen(host, port, tls));
  return self;
}

void HttpServer::Stop() { listener_->Stop(); }

int HttpServer::port() const { return listener_->port(); }

}  // namespace shardwell
