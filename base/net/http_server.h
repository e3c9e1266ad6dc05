// An event-driven HTTP/1.1 server, on Boost.Beast. Its user supplies the routes.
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

// One request. A HEAD request appears as a GET, and the server leaves out the response's body.
struct HttpCall {
  std::string method;
  // The path has no query, and is still percent-encoded.
  std::string path;
  std::string body;
  // The keys are the headers' names in lower case.
  std::map<std::string, std::string> headers;

  // Returns the value of the header with this lower-case name, or "" if there is none.
  std::string Header(const std::string& name) const {
    const auto it = headers.find(name);
    return it == headers.end() ? "" : it->second;
  }
};

// The answer to one request. Call Send once, or SendEvents until `last` is set. Any thread may call
// it, and no call blocks. Once the client has disconnected, whatever is sent is dropped.
class HttpReply {
 public:
  virtual ~HttpReply() = default;

  // Adds a header to the response. Call it before Send or SendEvents, and not concurrently with
  // them. Neither argument may hold a line break.
  virtual void AddHeader(std::string_view name, std::string_view value) = 0;
  // Sends a whole response, whose Content-Type is `type`.
  virtual void Send(int status, std::string_view type, std::string body) = 0;
  // Sends server-sent events that are already framed as "data: ...". The status is 200.
  virtual void SendEvents(std::string events, bool last) = 0;
  // Runs `action` if the client disconnects, or has done so, before the answer is complete.
  virtual void OnDisconnect(std::function<void()> action) = 0;
};

// Listens on one port, and serves all its connections on one thread of its own.
class HttpServer {
 public:
  struct Handlers {
    // Handles a request. It runs on the server's one thread, and must not block.
    std::function<void(HttpCall, std::shared_ptr<HttpReply>)> request;
    // Returns the JSON body for an error that the server itself finds, such as a malformed request.
    std::function<std::string(int status, std::string message)> error_body;
  };

  // Listens on `host`. Port 0 takes any free port. If `tls` is not empty the server speaks only
  // HTTPS, and if `tls.ca` is set it requires a client certificate.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           const TlsFiles& tls, Handlers handlers);
  // Every HttpReply must have been destroyed before the server is.
  ~HttpServer();

  int port() const;

  // Starts the writes that are queued, and stops the server's thread. No handler is called
  // afterwards.
  void Stop();

 private:
  class Listener;
  explicit HttpServer(Handlers handlers);

  std::unique_ptr<Listener> listener_;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_HTTP_SERVER_H_
