// Decides whether a failed request to the hub is repeated, and waits before it is.
#ifndef SHARDWELL_CHECKPOINT_HUB_RETRY_H_
#define SHARDWELL_CHECKPOINT_HUB_RETRY_H_

#include "absl/status/status.h"

namespace shardwell {

// Counts the failures of one request.
class Retries {
 public:
  explicit Retries(int limit) : limit_(limit) {}

  // Returns false at once unless `failure` is UNAVAILABLE and a retry is left. Otherwise it logs
  // the failure, and sleeps for as long as the server asked, up to five minutes. If the server did
  // not say, it sleeps for a second, and twice as long each time after that, up to half a minute.
  // A stop signal needs no help from here: no process waits for a download before it exits.
  bool WaitAfter(const absl::Status& failure);

  // Forgets the failures so far, since the request has made progress.
  void Reset() { used_ = 0; }

 private:
  const int limit_;
  int used_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_RETRY_H_
