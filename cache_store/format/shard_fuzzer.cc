// A libFuzzer target for tools/fuzz. It checks that no file crashes the shard reader, and that a
// file which the reader accepts gives the original payload.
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

const Sample& ValidSample() {
  static const Sample kSample;
  return kSample;
}

// Gives `bytes` to ReadShard and VerifyShard, in place of the valid sample's file.
void CheckReaders(const std::string& bytes) {
  const Sample& valid = ValidSample();
  const auto file =
      ObjectInMemory({AddressOf(valid.kind, valid.block).Path(), bytes.size()}, bytes);
  std::vector<std::byte> payload(valid.payload.size());
  const absl::Status read = ReadShard(*file, valid.kind, valid.block, payload);
  const absl::Status verified = VerifyShard(*file);
  CHECK(!read.ok() || (payload == valid.payload && verified.ok()));
  for (const absl::Status& status : {read, verified}) {
    CHECK(status.ok() || absl::IsDataLoss(status) || absl::IsUnimplemented(status)) << status;
  }
}

void Fuzz(std::string bytes) {
  CheckReaders(bytes);
  // Tries again with the length prefix corrected. Otherwise a header that a mutation made longer or
  // shorter would never be parsed.
  const size_t non_header_bytes =
      sizeof(uint64_t) + ValidSample().payload.size() + kBlockTokens * sizeof(TokenId);
  if (bytes.size() < non_header_bytes) return;
  const uint64_t length = bytes.size() - non_header_bytes;
  std::memcpy(bytes.data(), &length, sizeof(length));
  CheckReaders(bytes);
}

}  // namespace
}  // namespace shardwell

// Mutations start from a valid shard.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  const std::string_view valid = shardwell::ValidSample().file;
  return shardwell::MutateOrRestart({&valid, 1}, data, size, max_size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shardwell::Fuzz({data, data + size});
  return 0;
}
