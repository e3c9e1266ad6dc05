// The stream of messages between a worker and its coordinator, over gRPC or a Unix socket.
#ifndef SHARDWELL_WORKER_TRANSPORT_H_
#define SHARDWELL_WORKER_TRANSPORT_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "base/net/trust.h"
#include "proto/rank.pb.h"

namespace shardwell {

// One stream to the coordinator. A worker makes a new one each time that it connects.
class Transport {
 public:
  virtual ~Transport() = default;

  // One thread calls these three, in this order. Read blocks, and returns false when the stream has
  // ended or could not be opened. Call Finish after Cancel or a failed Read, to learn why the
  // stream ended.
  virtual void Open() = 0;
  virtual bool Read(rank::CoordinatorMessage& message) = 0;
  virtual absl::Status Finish() = 0;

  // Any thread may call these two at any time, and neither blocks. A message that is sent while the
  // stream is not open is dropped.
  virtual void Send(rank::WorkerMessage message) = 0;
  virtual void Cancel() = 0;
};

// Returns a transport over a Unix socket if `address` names one, and over gRPC otherwise.
std::unique_ptr<Transport> MakeTransport(const std::string& address, const Trust& trust);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TRANSPORT_H_
