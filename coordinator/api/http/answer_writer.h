// The part of an HTTP API that spells its answers, and the framing of server-sent events.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_ANSWER_WRITER_H_
#define SHARDWELL_COORDINATOR_API_HTTP_ANSWER_WRITER_H_

#include <cstddef>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "coordinator/api/compact_response.h"
#include "coordinator/api/http/lazy_json.h"

namespace shardwell {

// Writes the answer to one request, in one API's JSON. The texts that it returns may refer to it.
// It is not thread-safe.
class BodyWriter {
 public:
  virtual ~BodyWriter() = default;

  // Returns the whole HTTP body.
  virtual LazyJson Write(CompactResponse response) = 0;
  // Returns the memory that the writer needs for what it keeps of the request.
  virtual size_t kept_bytes() const { return 0; }
};

// The writer of an API that can also stream. If the request is streamed, Write returns the
// server-sent events for the next message, which may be none, and which must be read before the
// next call.
class AnswerWriter : public BodyWriter {
 public:
  // Returns events that add nothing to a stream's answer, but show that the server is at work. This
  // text may be read after later calls.
  virtual LazyJson WriteKeepAlive() = 0;
  // Returns the events that end a stream with `error`.
  virtual LazyJson WriteError(const absl::Status& error) = 0;
  // Returns the memory for what it has kept of the output so far.
  virtual size_t kept_output_bytes() const { return 0; }
};

// Adds a server-sent event to `events`. It has no name if `name` is empty.
inline void AppendEvent(std::string_view name, LazyJson data, LazyJson& events) {
  events.Append(name.empty() ? "data: " : absl::StrCat("event: ", name, "\ndata: "));
  events.Append(std::move(data));
  events.Append("\n\n");
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_ANSWER_WRITER_H_
