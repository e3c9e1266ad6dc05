// Times hits and misses as a store grows from 1,000 to 100,000 blocks, and prints a JSON line for
// each size. tools/compare_store.py runs it.
#include <algorithm>
#include <cstdio>
#include <random>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "cache_store/format/test_blocks.h"
#include "cache_store/objects/open_store.h"
#include "cache_store/shard_store.h"

namespace shardwell {
namespace {

// Returns the median time to load a block whose first token is drawn from `first_tokens`.
double MedianLoadMicroseconds(ShardStore& store, const ShardKind& kind, Range first_tokens,
                              bool expect_hit) {
  std::minstd_rand random(first_tokens.end);
  std::vector<std::byte> payload(kind.PayloadBytes());
  std::vector<absl::Duration> times(2000);
  for (absl::Duration& time : times) {
    const BlockIdentity block =
        TestChain(first_tokens.begin + static_cast<int>(random() % first_tokens.size()))[0];
    const absl::Time start = absl::Now();
    CHECK_EQ(store.Load(kind, block, ShardStore::Reuse::kAny, payload).ok(), expect_hit);
    time = absl::Now() - start;
  }
  std::ranges::sort(times);
  return absl::ToDoubleMicroseconds(times[times.size() / 2]);
}

void Run(const std::string& location) {
  ShardStore store(OpenStore(location).value(), {.max_bytes = uint64_t{1} << 40});
  const ShardKind kind = TestKind({0, 4, {0, 1}});
  int blocks = 0;
  for (const int size : {1000, 10000, 100000}) {
    for (; blocks < size; ++blocks) {
      const BlockIdentity block = TestChain(blocks)[0];
      CHECK_OK(store.Save(kind, block, TestPayload(kind, block)).status());
    }
    std::printf("{\"blocks\": %d, \"hit_us\": %.1f, \"miss_us\": %.1f}\n", size,
                MedianLoadMicroseconds(store, kind, {0, size}, /*expect_hit=*/true),
                MedianLoadMicroseconds(store, kind, {size, 100 * size}, /*expect_hit=*/false));
  }
}

}  // namespace
}  // namespace shardwell

int main(int argc, char** argv) {
  QCHECK_EQ(argc, 2) << "usage: lookup_bench NEW-STORE";
  shardwell::Run(argv[1]);
}
