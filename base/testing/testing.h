// Assertions, matchers and small helpers for unit tests.
#ifndef SHARDWELL_BASE_TESTING_TESTING_H_
#define SHARDWELL_BASE_TESTING_TESTING_H_

#include <cstdlib>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace shardwell {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

#define EXPECT_OK(expr) EXPECT_EQ(::shardwell::StatusOf(expr), absl::OkStatus())
#define ASSERT_OK(expr) ASSERT_EQ(::shardwell::StatusOf(expr), absl::OkStatus())

// Matches a Status or StatusOr that is an error whose message contains `text`.
MATCHER_P(FailsWith, text, std::string("fails with a message that holds: ") + text) {
  const absl::Status status = StatusOf(arg);
  *result_listener << "status: " << status;
  return !status.ok() && status.message().find(text) != std::string::npos;
}

// Returns the value of a result that the test cannot continue without. An error aborts the program.
template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  CHECK_OK(result.status());
  return *std::move(result);
}

// Returns the half-open range of seeds that a randomised test should run: [0, count), unless the
// environment has SIMULATION_SEEDS=FIRST:END.
inline std::pair<uint64_t, uint64_t> SimulationSeeds(uint64_t count) {
  std::pair<uint64_t, uint64_t> seeds{0, count};
  if (const char* chosen = std::getenv("SIMULATION_SEEDS")) {
    const std::pair<std::string, std::string> words = absl::StrSplit(chosen, ':');
    CHECK(absl::SimpleAtoi(words.first, &seeds.first) &&
          absl::SimpleAtoi(words.second, &seeds.second));
  }
  return seeds;
}

// Creates an empty directory, which Bazel removes after the test.
inline std::string MakeTempDirectory() {
  std::string path = ::testing::TempDir() + "/XXXXXX";
  CHECK(mkdtemp(path.data()) != nullptr);
  return path;
}

}  // namespace shardwell

#endif  // SHARDWELL_BASE_TESTING_TESTING_H_
