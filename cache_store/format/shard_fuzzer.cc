// A libFuzzer target for tools/fuzz: no file crashes a reader, or is read as other bytes.
#include <cstdint>
#include <cstring>

#include "absl/log/check.h"
#include "base/testing/garble.h"
#include "cache_store/format/test_blocks.h"

namespace shardwell {
namespace {

struct Sample {
  ShardKind kind = TestKind({1, 4, {1, 2}});
  BlockIdentity block = TestChain(0, 2)[1];
  std::vector<std::byte> payload = TestPayload(kind, block);
  std::string file = TestShard(kind, block);
};

const Sample& Good() {
  static const Sample kSample;
  return kSample;
}

void Read(const std::string& bytes) {
  const Sample& good = Good();
  const auto file = ObjectInMemory({AddressOf(good.kind, good.block).Path(), bytes.size()}, bytes);
  std::vector<std::byte> payload(good.payload.size());
  const absl::Status read = ReadShard(*file, good.kind, good.block, payload);
  const absl::Status verified = VerifyShard(*file);
  CHECK(!read.ok() || (payload == good.payload && verified.ok()));
  for (const absl::Status& status : {read, verified}) {
    CHECK(status.ok() || absl::IsDataLoss(status) || absl::IsUnimplemented(status)) << status;
  }
}

void Fuzz(std::string bytes) {
  Read(bytes);
  // Again with the length to match, or no header that grew or shrank would be parsed.
  const size_t rest = sizeof(uint64_t) + Good().payload.size() + kBlockTokens * sizeof(TokenId);
  if (bytes.size() < rest) return;
  const uint64_t length = bytes.size() - rest;
  std::memcpy(bytes.data(), &length, sizeof(length));
  Read(bytes);
}

}  // namespace
}  // namespace shardwell

// A good shard is the seed.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  const std::string_view good = shardwell::Good().file;
  return shardwell::MutateOrRestart({&good, 1}, data, size, max_size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shardwell::Fuzz({data, data + size});
  return 0;
}
