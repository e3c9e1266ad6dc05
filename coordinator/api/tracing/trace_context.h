// The caller's place in a trace, as W3C Trace Context's two headers give it.
#ifndef SHARDWELL_COORDINATOR_API_TRACING_TRACE_CONTEXT_H_
#define SHARDWELL_COORDINATOR_API_TRACING_TRACE_CONTEXT_H_

#include <cstddef>
#include <string>
#include <utility>

namespace shardwell {

// The headers' values, which may be empty or malformed.
struct TraceContext {
  // A longer value counts as absent. This is the length that the standard asks servers to keep.
  static constexpr size_t kMaxHeaderBytes = 512;

  // `header` takes the name of an HTTP header or of gRPC metadata, and returns its value or "".
  template <typename Header>
  static TraceContext Read(Header header) {
    const auto read = [&header](const char* name) {
      std::string value = header(name);
      return value.size() <= kMaxHeaderBytes ? std::move(value) : std::string();
    };
    return {.traceparent = read("traceparent"), .tracestate = read("tracestate")};
  }

  std::string traceparent;
  std::string tracestate;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_TRACING_TRACE_CONTEXT_H_
