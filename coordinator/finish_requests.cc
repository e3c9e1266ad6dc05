// Polls the front ends until they are idle, and cuts their requests if that takes too long.
#include "coordinator/finish_requests.h"

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/net/http_server.h"
#include "base/net/send_queues.h"
#include "coordinator/api/grpc/grpc_server.h"
#include "coordinator/api/inference_service.h"

namespace shardwell {
namespace {

constexpr absl::Duration kPollPeriod = absl::Milliseconds(10);
constexpr absl::Duration kTimeToSendErrors = absl::Seconds(1);

// Waits until no request is open and the clients have acknowledged all that was sent to them, or
// for `timeout`. Returns the number of requests that are still open.
size_t WaitUntilAnswered(const HttpServer& http, const GrpcServer& grpc, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (true) {
    const size_t open = http.open_requests() + grpc.open_requests();
    if (absl::Now() >= deadline) return open;
    if (open == 0 && !HasUnacknowledgedBytes(http.port()) && !HasUnacknowledgedBytes(grpc.port()))
      return 0;
    absl::SleepFor(kPollPeriod);
  }
}

}  // namespace

void FinishRequests(InferenceService& service, HttpServer& http, GrpcServer& grpc,
                    absl::Duration timeout) {
  http.EndKeepAlive();
  service.BeginDraining();
  if (const size_t open = http.open_requests() + grpc.open_requests(); open > 0) {
    LOG(INFO) << "finishing " << open << " open requests, for up to " << timeout
              << " (--shutdown-timeout)";
  }
  const size_t unfinished = WaitUntilAnswered(http, grpc, timeout);
  // This comes even if nothing is open, for a request that was admitted just as the draining began.
  service.CutOpenRequests();
  http.CutUploads(CutError());
  if (unfinished == 0) return;
  LOG(WARNING) << "cutting " << unfinished << " requests short, which did not finish within "
               << timeout << " (--shutdown-timeout)";
  WaitUntilAnswered(http, grpc, kTimeToSendErrors);
  http.CloseOpenRequests();
  if (grpc.open_requests() > 0) grpc.CloseOpenRequests();
}

}  // namespace shardwell
