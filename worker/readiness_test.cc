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
  void Hashed() {
    rank::WorkerMessage message;
    message.mutable_fingerprint();
    readiness_.OnSent(message);
  }

  void Seated(uint64_t ticket) {
    rank::CoordinatorMessage message;
    message.mutable_seat()->set_ticket(ticket);
    readiness_.OnReceived(message);
  }

  void Loaded(uint64_t ticket) {
    rank::WorkerMessage message;
    message.mutable_loaded()->set_ticket(ticket);
    readiness_.OnSent(message);
  }

  std::vector<bool> changes_;
  Readiness readiness_{[this](bool ready) { changes_.push_back(ready); }};
};

TEST_F(ReadinessTest, ASpareIsReadyButNotWhileItLoads) {
  Hashed();
  Seated(1);
  Loaded(1);
  EXPECT_THAT(changes_, ElementsAre(true, false, true));
}

TEST_F(ReadinessTest, OnlyTheLastSeatCounts) {
  Seated(1);
  Seated(2);
  Hashed();
  Loaded(1);
  EXPECT_THAT(changes_, IsEmpty());
  Loaded(2);
  EXPECT_THAT(changes_, ElementsAre(true));
}

TEST_F(ReadinessTest, ALoadThatOutlivesItsStreamSaysNothing) {
  Hashed();
  Seated(1);
  readiness_.OnEnd();
  Loaded(1);
  EXPECT_THAT(changes_, ElementsAre(true, false));
}

}  // namespace
}  // namespace shardwell
