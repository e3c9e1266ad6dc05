// Serves HTTP/1.1 on one accepted socket. Only HttpServer uses it.
#ifndef SHARDWELL_BASE_NET_HTTP_CONNECTION_H_
#define SHARDWELL_BASE_NET_HTTP_CONNECTION_H_

#include <array>
#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "base/net/http_request_reader.h"
#include "base/net/http_server.h"

namespace shardwell {

class HttpConnection;

// What the connections of one server share. Only the server's thread may touch the lists.
struct HttpServerState {
  using Connections = std::list<std::shared_ptr<HttpConnection>>;

  const HttpServer::Options options;
  MemoryBudget& budget;
  const HttpServer::Handlers handlers;
  // The connections that have an open request.
  Connections busy;
  // All the others, beginning with the one whose last request is the longest ago.
  Connections idle;
  // The size of `busy`, which any thread may read.
  std::atomic<size_t> open_requests = 0;
  // Whether a connection may serve another request after its present one.
  bool keeps_alive = true;
};

// One client's connection. The server's lists, its pending operations and its replies keep it
// alive. Call it only on the server's thread.
//
// It keeps reading while a request is served, to notice if the client disconnects. Pipelined
// requests wait until the response has been sent.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  using Clock = std::chrono::steady_clock;

  // `tls` is null for plain HTTP. `server` must outlive the work of the socket's executor.
  HttpConnection(boost::asio::ip::tcp::socket socket, boost::asio::ssl::context* tls,
                 HttpServerState& server);

  // Joins the server's idle connections, and serves requests until it is closed.
  void Start();
  // Closes the connection if it waits for its client, and no byte has moved since `since`.
  void CloseIfStalled(Clock::time_point since);
  // If a request is still being read, refuses it with `why`.
  void CutUpload(const absl::Status& why);
  // Ends the connection if it is between requests, and otherwise after its next response.
  void EndKeepAlive();
  // Closes the socket, and leaves the server's lists. It does nothing the second time.
  void Close();

 private:
  using ErrorCode = boost::system::error_code;
  class Reply;

  // The answer to one request, as far as the connection and its Reply both know it.
  struct Answer {
    // Whether the whole response was sent. It is set once the answer has ended.
    std::optional<bool> sent_whole;
    std::function<void(bool)> on_end;
    std::function<void()> on_room;
    std::function<void()> on_silence;
  };

  void AwaitRequest();
  void Read();
  void OnRead(ErrorCode error, size_t bytes);
  void Parse();
  void OnHeaders();
  absl::Status Admit(const HttpCall& call);
  void Dispatch(const absl::Status& refusal);

  void Respond(int status, const std::string& headers, const std::string& body);
  void RespondInParts(const std::string& headers, const std::string& part, bool last);
  std::string StatusAndConnectionLines(int status) const;
  void Write(const std::string& bytes, bool last);
  void WriteMore();
  void OnWritten(ErrorCode error, size_t bytes);
  bool HasRoom() const { return unsent_bytes_ < kSendWindowBytes; }
  void WatchForSilence(Clock::duration interval, Clock::time_point since);
  void EndAnswer(bool sent_whole);
  void Linger();
  void MoveToBackOf(HttpServerState::Connections& list);

  HttpServerState& server_;
  boost::asio::ip::tcp::socket socket_;
  const boost::asio::any_io_executor executor_ = socket_.get_executor();
  std::optional<boost::asio::ssl::stream<boost::asio::ip::tcp::socket&>> tls_;
  // The server's list that has this connection, and its place there.
  HttpServerState::Connections* list_ = &server_.idle;
  HttpServerState::Connections::iterator place_;
  Clock::time_point last_progress_ = Clock::now();
  boost::asio::steady_timer silence_timer_{executor_};
  // A Reply reads this from its own thread.
  std::atomic<bool> closed_ = false;

  // This buffer has the size of the largest TLS record.
  std::array<char, 16 << 10> read_buffer_;
  // The bytes that have been read and not yet parsed.
  boost::beast::flat_buffer input_;
  bool reading_ = false;
  bool lingering_ = false;
  // The reader exists only while a request is awaited.
  std::optional<HttpRequestReader> reader_;
  // Why the request that is being read will be refused, once its short body has arrived.
  absl::Status refusal_;

  // These describe the request that is being answered. `answer_` is null if there is none.
  std::shared_ptr<Answer> answer_;
  std::shared_ptr<MemoryReservation> memory_;
  bool keep_alive_ = false;
  bool chunked_ = false;
  bool is_head_request_ = false;
  bool responding_in_parts_ = false;
  // Whether the last bytes of the response have been queued.
  bool response_complete_ = false;

  // The bytes that are being written, of which the first `written_` have been, and the bytes that
  // wait for them.
  std::string sending_;
  size_t written_ = 0;
  std::string queued_;
  // The sum of the bytes in those two and of the parts that a Reply has posted, which any thread
  // may change.
  std::atomic<size_t> unsent_bytes_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_HTTP_CONNECTION_H_
