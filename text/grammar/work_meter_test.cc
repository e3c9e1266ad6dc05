// Tests that the meter counts the memory of work, and stops it.
#include "text/grammar/work_meter.h"

#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "base/testing/testing.h"

namespace shardwell {
namespace {

using ::testing::AllOf;
using ::testing::Ge;
using ::testing::Lt;

constexpr int kMiB = 1 << 20;

absl::Status Allow(const WorkUsage& /*usage*/) { return absl::OkStatus(); }
absl::Status Refuse(const WorkUsage& /*usage*/) { return absl::CancelledError("stop"); }

TEST(WorkMeterTest, CountsWhatThisThreadKeepsOutsideAPause) {
  std::vector<std::string> texts(4);
  const auto work = [&] {
    texts[0].resize(kMiB);
    texts[1].resize(kMiB);
    std::string().swap(texts[1]);
    std::thread([&] { texts[2].resize(kMiB); }).join();
    PauseMeter();
    texts[3].resize(kMiB);
    ResumeMeter();
  };
  EXPECT_THAT(Unwrap(RunMetered(work, Allow)).bytes, AllOf(Ge(kMiB), Lt(kMiB + kMiB / 8)));
}

TEST(WorkMeterTest, StopsWorkBeforeItTakesTooMuch) {
  const auto check = [](const WorkUsage& usage) {
    return usage.bytes > kMiB ? absl::OutOfRangeError("too much") : absl::OkStatus();
  };
  for (const int size : {1000, 2 * kMiB}) {
    std::vector<std::string> texts;
    const auto work = [&] {
      while (true) texts.emplace_back(size, 'a');
    };
    EXPECT_THAT(RunMetered(work, check), FailsWith("too much"));
    EXPECT_LT(texts.size() * size, kMiB + kMiB / 8);
  }
}

TEST(WorkMeterTest, StopsWorkThatAllocatesNothing) {
  const auto work = [] {
    while (true) CountWork();
  };
  EXPECT_THAT(RunMetered(work, Refuse), FailsWith("stop"));
}

// Calls itself `depth` times, in a way that cannot become a loop.
void Recurse(int64_t depth) {
  CountWork();
  if (depth > 0) Recurse(depth - 1);
  CountWork();
}

TEST(WorkMeterTest, StopsWorkBeforeItOverflowsTheStack) {
  EXPECT_OK(RunMetered([] { Recurse(1000); }, Allow));
  EXPECT_THAT(RunMetered([] { Recurse(1'000'000'000); }, Allow), FailsWith("nested too deeply"));
}

TEST(WorkMeterTest, WorkCannotHideThatItWasStopped) {
  std::string text;
  const auto work = [&] {
    try {
      text.resize(kMiB);
    } catch (const std::bad_alloc&) {
      text = "caught";
    }
  };
  EXPECT_THAT(RunMetered(work, Refuse), FailsWith("stop"));
  EXPECT_EQ(text, "caught");
}

TEST(WorkMeterTest, AnExceptionOfTheWorkIsAnInvalidArgument) {
  EXPECT_EQ(RunMetered([] { throw std::runtime_error("wrong"); }, Allow).status(),
            absl::InvalidArgumentError("wrong"));
}

}  // namespace
}  // namespace shardwell
