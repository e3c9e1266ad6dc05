// The state machine of one HTTP connection: first how it reads requests, and then how it answers.
#include "base/net/http_connection.h"

#include <boost/asio/post.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <utility>

#include "absl/strings/str_cat.h"

namespace shardwell {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;

}  // namespace

// The HttpReply for one request. It posts each call to the connection's thread.
class HttpConnection::Reply final : public HttpReply {
 public:
  explicit Reply(std::shared_ptr<HttpConnection> connection)
      : connection_(std::move(connection)), answer_(connection_->answer_) {}

  void AddHeader(std::string_view name, std::string_view value) override {
    absl::StrAppend(&headers_, name, ": ", value, "\r\n");
  }

  void Send(int status, std::string_view type, std::string body) override {
    AddHeader("Content-Type", type);
    Post([status, headers = std::move(headers_), body = std::move(body)](HttpConnection& c) {
      c.Respond(status, headers, body);
    });
  }

  void SendPart(std::string_view type, std::string part, bool last) override {
    if (!has_sent_part_) AddHeader("Content-Type", type);
    has_sent_part_ = true;
    connection_->unsent_bytes_ += part.size();
    Post([headers = std::exchange(headers_, {}), part = std::move(part), last](HttpConnection& c) {
      c.RespondInParts(headers, part, last);
      c.unsent_bytes_ -= part.size();
    });
  }

  bool HasRoom() const override { return !closed() && connection_->HasRoom(); }

  void WhenRoom(std::function<void()> action) override {
    Post([answer = answer_, action = std::move(action)](const HttpConnection& c) mutable {
      if (answer->sent_whole.has_value()) return;
      if (c.HasRoom()) return action();
      answer->on_room = std::move(action);
    });
  }

  void OnSilence(absl::Duration interval, std::function<void()> action) override {
    Post([answer = answer_, interval, action = std::move(action)](HttpConnection& c) mutable {
      if (answer->sent_whole.has_value()) return;
      answer->on_silence = std::move(action);
      c.WatchForSilence(absl::ToChronoNanoseconds(interval), Clock::now());
    });
  }

  bool closed() const override { return connection_->closed_; }

  void OnEnd(std::function<void(bool)> action) override {
    Post([answer = answer_, action = std::move(action)](const HttpConnection& /*c*/) mutable {
      if (answer->sent_whole.has_value()) return action(*answer->sent_whole);
      answer->on_end = std::move(action);
    });
  }

 private:
  template <typename Action>
  void Post(Action action) {
    asio::post(
        connection_->executor_,
        [connection = connection_, action = std::move(action)]() mutable { action(*connection); });
  }

  const std::shared_ptr<HttpConnection> connection_;
  const std::shared_ptr<Answer> answer_;
  std::string headers_;
  bool has_sent_part_ = false;
};

HttpConnection::HttpConnection(Tcp::socket socket, asio::ssl::context* tls, HttpServerState& server)
    : server_(server), socket_(std::move(socket)) {
  if (tls != nullptr) tls_.emplace(socket_, *tls);
}

void HttpConnection::Start() {
  place_ = list_->insert(list_->end(), shared_from_this());
  if (!tls_) return AwaitRequest();
  tls_->async_handshake(asio::ssl::stream_base::server,
                        [self = shared_from_this()](ErrorCode error) {
                          if (error || self->closed_) return self->Close();
                          self->AwaitRequest();
                        });
}

void HttpConnection::MoveToBackOf(HttpServerState::Connections& list) {
  list.splice(list.end(), *list_, place_);
  list_ = &list;
  server_.open_requests = server_.busy.size();
}

void HttpConnection::CloseIfStalled(Clock::time_point since) {
  const bool waits_for_handler = answer_ != nullptr && sending_.empty();
  if (!waits_for_handler && last_progress_ < since) Close();
}

void HttpConnection::CutUpload(const absl::Status& why) {
  if (reader_) Dispatch(why);
}

// A connection that has had no request yet is left open, since its client would not try again.
void HttpConnection::EndKeepAlive() {
  const bool was_kept_alive = std::exchange(keep_alive_, false);
  if (!was_kept_alive || !reader_ || reader_->has_begun() || input_.size() > 0) return;
  reader_.reset();
  Linger();
}

void HttpConnection::Close() {
  if (closed_) return;
  closed_ = true;
  const auto keep_alive = shared_from_this();
  ErrorCode ignored;
  // Without chunks, an orderly close would look like the end of the response. This option makes it
  // a reset.
  if (responding_in_parts_ && !chunked_) {
    ignored = socket_.set_option(asio::socket_base::linger(true, 0), ignored);
  }
  ignored = socket_.close(ignored);
  if (list_ == &server_.busy)
    CutUpload(absl::CancelledError("the upload was abandoned or stalled"));
  reader_.reset();
  if (answer_ != nullptr) EndAnswer(/*sent_whole=*/false);
  list_->erase(place_);
  server_.open_requests = server_.busy.size();
}

void HttpConnection::AwaitRequest() {
  reader_.emplace(server_.budget);
  refusal_ = absl::OkStatus();
  Parse();
  Read();
}

// Starts a read, unless one is pending or enough of a pipelined request is waiting.
void HttpConnection::Read() {
  if (closed_ || reading_ || (!reader_ && input_.size() >= read_buffer_.size())) return;
  reading_ = true;
  const auto buffer = asio::buffer(read_buffer_);
  auto on_read = std::bind_front(&HttpConnection::OnRead, shared_from_this());
  if (tls_) {
    tls_->async_read_some(buffer, std::move(on_read));
  } else {
    socket_.async_read_some(buffer, std::move(on_read));
  }
}

void HttpConnection::OnRead(ErrorCode error, size_t bytes) {
  reading_ = false;
  if (error) {
    // A client that has stopped sending may still read a response that is complete.
    if (!response_complete_) Close();
    return;
  }
  // A client that sends while it leaves its answer unread is still stalled.
  if (answer_ == nullptr) last_progress_ = Clock::now();
  if (!lingering_)
    input_.commit(asio::buffer_copy(input_.prepare(bytes), asio::buffer(read_buffer_, bytes)));
  Parse();
  Read();
}

// Feeds `input_` to the reader, if a request is awaited, and dispatches the request once it is
// complete or refused.
void HttpConnection::Parse() {
  using Progress = HttpRequestReader::Progress;
  while (reader_) {
    const absl::StatusOr<Progress> progress = reader_->Read(input_);
    if (!progress.ok()) return Dispatch(progress.status());
    if (*progress == Progress::kNeedsInput) return;
    if (*progress == Progress::kComplete) return Dispatch(refusal_);
    OnHeaders();
  }
}

void HttpConnection::OnHeaders() {
  const HttpCall call = reader_->TakeCall();
  refusal_ = Admit(call);
  MoveToBackOf(refusal_.ok() && call.method != "GET" ? server_.busy : server_.idle);
  if (refusal_.ok()) {
    if (reader_->expects_continue()) Write("HTTP/1.1 100 Continue\r\n\r\n", /*last=*/false);
  } else if (reader_->expects_continue() || !reader_->has_short_body()) {
    Dispatch(refusal_);
  }
}

absl::Status HttpConnection::Admit(const HttpCall& call) {
  if (absl::Status admitted = server_.handlers.admit(call); !admitted.ok()) return admitted;
  const size_t max_connections = server_.options.max_connections;
  const size_t max_open = max_connections - (max_connections + 7) / 8;
  if (call.method != "GET" && server_.busy.size() >= max_open) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server has ", max_open, " HTTP requests open, which is its limit; try again later"));
  }
  return reader_->ReserveBody();
}

// Hands the request to the server's handler. If it has not been read to its end, the connection
// ends after the response.
void HttpConnection::Dispatch(const absl::Status& refusal) {
  keep_alive_ = reader_->keep_alive() && server_.keeps_alive;
  chunked_ = reader_->understands_chunks();
  is_head_request_ = reader_->is_head();
  HttpCall call = reader_->TakeCall();
  reader_.reset();
  input_.shrink_to_fit();
  call.refusal = refusal;
  memory_ = call.memory;
  answer_ = std::make_shared<Answer>();
  server_.handlers.request(std::move(call), std::make_shared<Reply>(shared_from_this()));
}

// Sends a whole response. Each line of `headers` ends in CRLF.
void HttpConnection::Respond(int status, const std::string& headers, const std::string& body) {
  Write(absl::StrCat(StatusAndConnectionLines(status), headers, "Content-Length: ", body.size(),
                     "\r\n\r\n", is_head_request_ ? "" : body),
        /*last=*/true);
}

// Sends one part of a response. The first call for a response also sends its status and `headers`.
void HttpConnection::RespondInParts(const std::string& headers, const std::string& part,
                                    bool last) {
  std::string bytes;
  if (!responding_in_parts_) {
    responding_in_parts_ = true;
    // Without chunks, as in HTTP/1.0, only closing the connection can end the response.
    keep_alive_ &= chunked_;
    bytes = absl::StrCat(StatusAndConnectionLines(200), headers,
                         chunked_ ? "Transfer-Encoding: chunked\r\n" : "", "\r\n");
  }
  if (!chunked_) return Write(bytes + part, last);
  // An empty chunk would end the response.
  if (!part.empty()) bytes += boost::beast::buffers_to_string(http::make_chunk(asio::buffer(part)));
  if (last) bytes += boost::beast::buffers_to_string(http::make_chunk_last());
  Write(bytes, last);
}

std::string HttpConnection::StatusAndConnectionLines(int status) const {
  const std::string_view reason = http::obsolete_reason(http::int_to_status(status));
  return absl::StrCat("HTTP/1.1 ", status, " ", reason,
                      "\r\nConnection: ", keep_alive_ ? "keep-alive" : "close", "\r\n");
}

// Queues `bytes`, which end the response if `last` is set.
void HttpConnection::Write(const std::string& bytes, bool last) {
  if (closed_) return;
  unsent_bytes_ += bytes.size();
  queued_ += bytes;
  response_complete_ = last;
  if (!sending_.empty()) return;
  last_progress_ = Clock::now();
  WriteMore();
}

// Starts the next write or, if the whole response has been sent, moves on to the next request. No
// write may be pending.
void HttpConnection::WriteMore() {
  if (written_ == sending_.size()) {
    // Unlike an assignment, a swap with a temporary frees the old buffer.
    std::exchange(queued_, {}).swap(sending_);
    written_ = 0;
  }
  if (!sending_.empty()) {
    const auto bytes = asio::buffer(sending_) + written_;
    auto on_written = std::bind_front(&HttpConnection::OnWritten, shared_from_this());
    if (tls_) {
      tls_->async_write_some(bytes, std::move(on_written));
    } else {
      socket_.async_write_some(bytes, std::move(on_written));
    }
  } else if (response_complete_) {
    response_complete_ = responding_in_parts_ = false;
    EndAnswer(/*sent_whole=*/true);
    MoveToBackOf(server_.idle);
    if (!keep_alive_) return Linger();
    AwaitRequest();
  }
}

void HttpConnection::OnWritten(ErrorCode error, size_t bytes) {
  if (error || closed_) return Close();
  last_progress_ = Clock::now();
  written_ += bytes;
  unsent_bytes_ -= bytes;
  if (answer_ != nullptr && answer_->on_room && HasRoom()) {
    const std::function<void()> on_room = std::exchange(answer_->on_room, nullptr);
    on_room();
  }
  WriteMore();
}

// Waits until `interval` after `since`, runs the answer's `on_silence` if there has been nothing to
// send in that time, and then waits again.
void HttpConnection::WatchForSilence(Clock::duration interval, Clock::time_point since) {
  silence_timer_.expires_at(since + interval);
  silence_timer_.async_wait(
      [this, self = shared_from_this(), answer = answer_, interval, since](ErrorCode /*error*/) {
        if (answer->sent_whole.has_value()) return;
        if (last_progress_ > since) return WatchForSilence(interval, last_progress_);
        if (unsent_bytes_ == 0) answer->on_silence();
        WatchForSilence(interval, Clock::now());
      });
}

void HttpConnection::EndAnswer(bool sent_whole) {
  const std::shared_ptr<Answer> answer = std::move(answer_);
  memory_.reset();
  answer->sent_whole = sent_whole;
  answer->on_room = nullptr;
  answer->on_silence = nullptr;
  silence_timer_.cancel();
  const std::function<void(bool)> on_end = std::exchange(answer->on_end, nullptr);
  if (on_end) on_end(sent_whole);
}

// Stops sending, and discards input until the client closes or stalls. Closing with unread input
// would reset the connection, and the client could lose the response.
void HttpConnection::Linger() {
  ErrorCode ignored;
  ignored = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
  lingering_ = true;
  input_.clear();
  Read();
}

}  // namespace shardwell
