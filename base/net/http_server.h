// An event-driven HTTP/1.1 server, on Boost.Beast. It knows no routes.
#ifndef SHARDWELL_BASE_NET_HTTP_SERVER_H_
#define SHARDWELL_BASE_NET_HTTP_SERVER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/net/tls.h"

namespace shardwell {

struct HttpCall {
  std::string method;
  std::string path;  // Without the query.
  std::string body;
  std::map<std::string, std::string> headers;  // By lower-case name.

  // Empty if there is none.
  std::string Header(const std::string& name) const {
    const auto it = headers.find(name);
    return it == headers.end() ? "" : it->second;
  }
};

// The answer to one request: Send once, or SendEvents until `last`. Any thread may call it, and no
// call blocks. Once the client has gone, calls do nothing.
class HttpReply {
 public:
  virtual ~HttpReply() = default;

  // Before the others, and not beside them. Neither argument may hold a line break.
  virtual void AddHeader(std::string_view name, std::string_view value) = 0;
  virtual void Send(int status, std::string_view type, std::string body) = 0;
  // Server-sent events, already framed.
  virtual void SendEvents(std::string events, bool last) = 0;
  // Runs `action` if the client goes, or has gone, before the answer is complete.
  virtual void OnDisconnect(std::function<void()> action) = 0;
};

class HttpServer {
 public:
  struct Handlers {
    // Runs on the server's one thread, and must not block.
    std::function<void(HttpCall, std::shared_ptr<HttpReply>)> request;
    // The body for an error that the server itself finds.
    std::function<std::string(int status, std::string message)> error_body;
  };

  // With `tls` it speaks only HTTPS, and wants a client's certificate if there is an authority.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           const TlsFiles& tls, Handlers handlers);
  // Every HttpReply must be gone by then.
  ~HttpServer();

  int port() const;

  // Starts the writes that are queued, and then calls no handler again.
  void Stop();

 private:
  class Listener;
  explicit HttpServer(Handlers handlers);

  std::unique_ptr<Listener> listener_;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_HTTP_SERVER_H_
