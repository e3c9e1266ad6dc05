#include "worker/adapter_receiver.h"

#include <string_view>

#include "base/testing/testing.h"

namespace shardwell {
namespace {

class AdapterReceiverTest : public testing::Test {
 protected:
  AdapterReceiverTest() {
    // This is the SHA-256 of "abc", from FIPS 180-2.
    order_.set_digest("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    order_.set_bytes(3);
    EXPECT_OK(receiver_.Expect(order_));
  }

  auto Add(uint64_t offset, std::string_view data, int slot = 0) {
    rank::AdapterChunk chunk;
    chunk.set_slot(slot);
    chunk.set_offset(offset);
    chunk.set_data(data);
    return receiver_.Add(chunk);
  }

  rank::LoadAdapter order_;
  AdapterReceiver receiver_;
};

TEST_F(AdapterReceiverTest, AsksForTheRestAndJoinsTheChunks) {
  EXPECT_EQ(std::get<rank::AdapterRequest>(Unwrap(Add(0, "ab"))).offset(), 2);
  EXPECT_EQ(std::get<AdapterReceiver::Received>(Unwrap(Add(2, "c"))).bytes, "abc");
}

TEST_F(AdapterReceiverTest, RefusesOtherBytesAndWhatWasNotAskedFor) {
  EXPECT_THAT(Add(1, "b"), FailsWith("out of turn"));
  EXPECT_THAT(Add(0, "abcd"), FailsWith("out of turn"));
  EXPECT_THAT(Add(0, ""), FailsWith("out of turn"));
  EXPECT_THAT(Add(0, "abc", /*slot=*/1), FailsWith("out of turn"));
  EXPECT_THAT(Add(0, "abd"), FailsWith("damaged"));
  order_.set_bytes(uint64_t{1} << 50);
  EXPECT_THAT(receiver_.Expect(order_), FailsWith("out of bounds"));
}

}  // namespace
}  // namespace shardwell
