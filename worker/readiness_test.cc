// Tests when a worker counts as ready, given the messages on its stream.
#include "worker/readiness.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class ReadinessTest : public ::testing::Test {
 protected:
  void SendFingerprint() {
    rank::WorkerMessage message;
    message.mutable_fingerprint();
    readiness_.OnSent(message);
  }

  void ReceiveSeat(uint64_t ticket) {
    rank::CoordinatorMessage message;
    message.mutable_seat()->set_ticket(ticket);
    readiness_.OnReceived(message);
  }

  void SendLoaded(uint64_t ticket) {
    rank::WorkerMessage message;
    message.mutable_loaded()->set_ticket(ticket);
    readiness_.OnSent(message);
  }

  std::vector<bool> changes_;
  Readiness readiness_{[this](bool ready) { changes_.push_back(ready); }};
};

TEST_F(ReadinessTest, ASpareIsReadyButNotWhileItLoads) {
  SendFingerprint();
  ReceiveSeat(1);
  SendLoaded(1);
  EXPECT_THAT(changes_, ElementsAre(true, false, true));
}

TEST_F(ReadinessTest, AWorkerWhoseLoadIsCalledOffIsReadyAsASpare) {
  SendFingerprint();
  ReceiveSeat(1);
  rank::CoordinatorMessage message;
  message.mutable_unload();
  readiness_.OnReceived(message);
  EXPECT_THAT(changes_, ElementsAre(true, false, true));
}

TEST_F(ReadinessTest, OnlyTheLastSeatCounts) {
  ReceiveSeat(1);
  ReceiveSeat(2);
  SendFingerprint();
  SendLoaded(1);
  EXPECT_THAT(changes_, IsEmpty());
  SendLoaded(2);
  EXPECT_THAT(changes_, ElementsAre(true));
}

TEST_F(ReadinessTest, ALoadThatEndsAfterItsStreamIsIgnored) {
  SendFingerprint();
  ReceiveSeat(1);
  readiness_.OnEnd();
  SendLoaded(1);
  EXPECT_THAT(changes_, ElementsAre(true, false));
}

}  // namespace
}  // namespace shardwell
