// An event-driven HTTP/1.1 server, on Boost.Beast. Its user supplies the routes.
#ifndef SHARDWELL_BASE_NET_HTTP_SERVER_H_
#define SHARDWELL_BASE_NET_HTTP_SERVER_H_

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/memory_budget.h"
#include "base/net/limits.h"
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
  // The request's memory, which so far covers its headers and its body. The server keeps it until
  // the answer has been sent.
  std::shared_ptr<MemoryReservation> memory;
  // If this is not OK, the request may be incomplete, and must be answered with this error. It is
  // INVALID_ARGUMENT for a request that is not HTTP, OUT_OF_RANGE for one that is too large,
  // RESOURCE_EXHAUSTED if the server has no room for it, CANCELLED if its connection has closed, or
  // what Handlers::admit or CutUploads gave.
  absl::Status refusal;

  // Returns the value of the header with this lower-case name, or "" if there is none.
  std::string Header(const std::string& name) const {
    const auto it = headers.find(name);
    return it == headers.end() ? "" : it->second;
  }
};

// The answer to one request. Call Send once, or SendPart until `last` is set. Any thread may call
// it, one at a time, and no call blocks. Once the connection has closed, whatever is sent is
// dropped. The callbacks run on the server's thread, and must not block.
class HttpReply {
 public:
  virtual ~HttpReply() = default;

  // Adds a header to the response. Call it before anything is sent. Neither argument may hold a
  // line break.
  virtual void AddHeader(std::string_view name, std::string_view value) = 0;
  // Sends a whole response, whose Content-Type is `type`.
  virtual void Send(int status, std::string_view type, std::string body) = 0;
  // Sends the next part of a response whose length is not known in advance. The status is 200.
  virtual void SendPart(std::string_view type, std::string part, bool last) = 0;

  // Returns whether fewer than kSendWindowBytes wait to be sent.
  virtual bool HasRoom() const = 0;
  // Runs `action` once HasRoom is true. If the connection closes first, `action` is dropped.
  virtual void WhenRoom(std::function<void()> action) = 0;

  // Runs `action` each time that there has been nothing to send for `interval`, from now until the
  // response ends. Call it at most once.
  virtual void OnSilence(absl::Duration interval, std::function<void()> action) = 0;

  // Returns whether the connection has closed, so that nobody waits for the answer.
  virtual bool closed() const = 0;
  // Runs `action` once the whole response has been sent or the connection has closed, even if that
  // has happened already. Its argument says which.
  virtual void OnEnd(std::function<void(bool sent_whole)> action) = 0;
};

// Listens on one port, and serves all its connections on one thread of its own.
//
// A request is *open* from when its headers have been admitted until its answer has been sent. A
// GET is answered at once, and never counts as open. When the server has its most connections, a
// new one replaces the one that has been longest without an open request. Open requests may take
// only seven eighths of the connections, so that a probe always gets in.
class HttpServer {
 public:
  // Both handlers run on the server's one thread, and must not block.
  struct Handlers {
    // Decides from its headers whether a request may go on, before memory is spent on its body.
    std::function<absl::Status(const HttpCall&)> admit;
    // Answers a request, whether it is complete or has been refused.
    std::function<void(HttpCall, std::shared_ptr<HttpReply>)> request;
  };

  struct Options {
    std::string host;
    // Port 0 takes any free port.
    int port = 0;
    // If this is not empty the server speaks only HTTPS, and if `tls.ca` is set it requires a
    // client certificate.
    TlsFiles tls;
    size_t max_connections = 0;
    absl::Duration stall_timeout = absl::Seconds(kStallSeconds);
  };

  // Uploads are reserved in `budget`, which must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Options options, MemoryBudget& budget,
                                                           Handlers handlers);
  // Calls Stop. Every HttpReply must have been destroyed before the server is.
  ~HttpServer();

  int port() const;
  size_t open_requests() const;

  // Ends each connection once it has answered a request, and at once if it has, so that clients
  // connect anew and a load balancer can send them elsewhere.
  void EndKeepAlive();
  // Refuses, with `why`, the open requests whose bodies have yet to arrive.
  void CutUploads(const absl::Status& why);
  // Closes the connections that have an open request, so that their clients see an error.
  void CloseOpenRequests();
  // Closes every connection, and stops the server's thread. No handler or callback runs afterwards.
  void Stop();

 private:
  class Listener;
  explicit HttpServer(std::unique_ptr<Listener> listener);

  std::unique_ptr<Listener> listener_;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_HTTP_SERVER_H_
