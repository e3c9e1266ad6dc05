// One stream from a worker to its coordinator.
#ifndef SHARDWELL_WORKER_TRANSPORT_H_
#define SHARDWELL_WORKER_TRANSPORT_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "base/net/trust.h"
#include "proto/rank.pb.h"

namespace shardwell {

class Transport {
 public:
  virtual ~Transport() = default;

  // One thread calls these, in this order. After Open has failed, so does Read. Finish follows
  // Cancel or a Read that failed, and says why the stream ended.
  virtual void Open() = 0;
  virtual bool Read(rank::CoordinatorMessage& message) = 0;
  virtual absl::Status Finish() = 0;

  // Any thread may call these at any time, and neither blocks. What is sent while the stream is not
  // open is dropped.
  virtual void Send(rank::WorkerMessage message) = 0;
  virtual void Cancel() = 0;
};

// gRPC, unless the address is a local socket's.
std::unique_ptr<Transport> MakeTransport(const std::string& address, const Trust& trust);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TRANSPORT_H_
