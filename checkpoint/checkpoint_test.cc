// Tests the parsing of safetensors headers, and the weight sources.
#include <atomic>
#include <cstdint>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/testing/garble.h"
#include "base/testing/testing.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/safetensors_properties.h"
#include "checkpoint/weights.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

// Writes a temporary file with this header text and data, and returns its path.
std::string WriteSafetensors(std::string_view header, std::string_view data) {
  const std::string path = MakeTempDirectory() + "/model.safetensors";
  const uint64_t length = header.size();
  CHECK_OK(WriteFileAtomically(
      path,
      absl::StrCat(std::string_view(reinterpret_cast<const char*>(&length), 8), header, data)));
  return path;
}

// Reads the header of a file with `data_bytes` of data, in which `entry` describes the tensor "t".
absl::StatusOr<SafetensorsHeader> ReadHeaderWithEntry(std::string_view entry, size_t data_bytes) {
  const std::string path =
      WriteSafetensors(absl::StrCat("{\"t\":", entry, "}"), std::string(data_bytes, 0));
  return ReadSafetensorsHeader(Unwrap(InputFile::Open(path)));
}

TEST(SafetensorsTest, RefusesHeadersThatDoNotFitTheFile) {
  const std::string two_floats = R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]})";
  EXPECT_OK(ReadHeaderWithEntry(two_floats, 8));
  EXPECT_THAT(ReadHeaderWithEntry(two_floats, 7), FailsWith("truncated"));
  EXPECT_THAT(ReadHeaderWithEntry(two_floats, 9), FailsWith("truncated or damaged"));
  EXPECT_THAT(ReadHeaderWithEntry(two_floats + ",\"u\":" + two_floats, 8), FailsWith("overlap"));
  EXPECT_THAT(ReadHeaderWithEntry(R"({"dtype":"F32","shape":[3],"data_offsets":[0,8]})", 8),
              FailsWith("needs 12 bytes"));
  EXPECT_THAT(ReadHeaderWithEntry(
                  R"({"dtype":"F32","shape":[4611686018427387904],"data_offsets":[0,0]})", 0),
              FailsWith("out of range"));
}

TEST(SafetensorsTest, RefusesValuesOfTheWrongJsonType) {
  for (const char* entry : {"null", "1", "[]", R"({"dtype":1,"shape":[2],"data_offsets":[0,8]})",
                            R"({"dtype":"F32","shape":2,"data_offsets":[0,8]})",
                            R"({"dtype":"F32","shape":["2"],"data_offsets":[0,8]})",
                            R"({"dtype":"F32","shape":[2],"data_offsets":{"a":0,"b":8}})",
                            R"({"dtype":"F32","shape":[2],"data_offsets":[null,8]})"}) {
    EXPECT_FALSE(ReadHeaderWithEntry(entry, 8).ok()) << entry;
  }
  EXPECT_THAT(ParseSafetensorsHeader(R"({"__metadata__":"v"})"), FailsWith("must be an object"));
  EXPECT_FALSE(ParseSafetensorsHeader(R"({"__metadata__":{"k":1}})").ok());
}

TEST(SafetensorsTest, WritesSortedKeysAndPadsWithSpaces) {
  const SafetensorsHeader header{.tensors = {{"t", {"F32", {2}, 0, 8}}},
                                 .metadata = {{"k", "a/\"b\""}}};
  EXPECT_EQ(SerializeSafetensorsHeader(header).substr(sizeof(uint64_t)),
            R"({"__metadata__":{"k":"a/\"b\""},)"
            R"("t":{"data_offsets":[0,8],"dtype":"F32","shape":[2]}}   )");
}

// Returns a checkpoint with one 3 x 4 matrix "m", whose elements count up from `first`.
std::unique_ptr<WeightSource> OpenMatrix(float first) {
  std::vector<float> values(12);
  std::iota(values.begin(), values.end(), first);
  const std::string path =
      WriteSafetensors(R"({"m":{"dtype":"F32","shape":[3,4],"data_offsets":[0,48]}})",
                       {reinterpret_cast<const char*>(values.data()), 48});
  return Unwrap(OpenCheckpoint({path}, MakeTempDirectory()));
}

TEST(WeightsTest, ReadsARectangleAndChecksShapes) {
  const auto weights = OpenMatrix(0);
  std::vector<float> out(4);
  ASSERT_OK(weights->Read({"m", 3, 4}, {1, 3}, {1, 3}, DType::kF32, out.data()));
  EXPECT_THAT(out, ElementsAre(5, 6, 9, 10));
  EXPECT_THAT(weights->Describe({"m", 4, 3}), FailsWith("has shape [3, 4]"));
  EXPECT_THAT(weights->Describe({"n", 3, 4}), FailsWith("no tensor n"));
}

// Returns the number of read system calls that this thread has made, or -1 if it is unknown.
int64_t ReadSyscallCount() {
  std::ifstream counters("/proc/thread-self/io");
  std::string name;
  int64_t value = -1;
  while (counters >> name >> value && name != "syscr:") {
  }
  return value;
}

TEST(WeightsTest, ReadsSomeColumnsOfManyRowsInFewCalls) {
  constexpr int kRows = 1000;
  constexpr int kCols = 300;
  std::vector<float> values(size_t{kRows} * kCols);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  const std::string path = WriteSafetensors(
      R"({"m":{"dtype":"F32","shape":[1000,300],"data_offsets":[0,1200000]}})",
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  const auto weights = Unwrap(OpenCheckpoint({path}, MakeTempDirectory()));
  const int64_t calls_before = ReadSyscallCount();
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    // The last columns of the last row are the end of the file.
    std::vector<float> expected;
    for (size_t row = 7; row < kRows; ++row) {
      expected.insert(expected.end(), &values[row * kCols + 170], &values[row * kCols + 299] + 1);
    }
    std::vector<std::byte> stored(expected.size() * SizeOf(dtype));
    ASSERT_OK(weights->Read({"m", kRows, kCols}, {7, kRows}, {170, kCols}, dtype, stored.data()));
    std::vector<float> actual(expected.size());
    Convert(stored.data(), dtype, actual.data(), DType::kF32, actual.size());
    EXPECT_EQ(actual, expected);
  }
  if (calls_before < 0) GTEST_SKIP() << "this kernel does not count a thread's reads";
  EXPECT_LT(ReadSyscallCount() - calls_before, 20);
}

TEST(WeightsTest, FingerprintFollowsTheBytes) {
  const std::atomic<bool> cancelled = false;
  EXPECT_EQ(Unwrap(OpenMatrix(0)->Fingerprint(cancelled)),
            Unwrap(OpenMatrix(0)->Fingerprint(cancelled)));
  EXPECT_NE(Unwrap(OpenMatrix(0)->Fingerprint(cancelled)),
            Unwrap(OpenMatrix(1)->Fingerprint(cancelled)));
}

TEST(WeightsTest, DummyWeightsDoNotDependOnTheSlice) {
  const auto weights = MakeDummyWeights(1, DType::kBF16);
  std::vector<float> whole(12);
  std::vector<float> part(2);
  ASSERT_OK(weights->Read({"m", 3, 4}, {0, 3}, {0, 4}, DType::kF32, whole.data()));
  ASSERT_OK(weights->Read({"m", 3, 4}, {1, 3}, {2, 3}, DType::kF32, part.data()));
  EXPECT_THAT(part, ElementsAre(whole[6], whole[10]));
  EXPECT_NE(whole[6], whole[10]);
}

TEST(SafetensorsTest, MutatedHeadersAreRefusedOrConsistent) {
  constexpr int kTries = 20000;
  int passed = 0;
  for (int seed = 0; seed < kTries; ++seed)
    passed += CheckHeader(Garbled(SampleHeaders(), seed)) ? 1 : 0;
  EXPECT_GT(passed, kTries / 4);
  EXPECT_LT(passed, kTries / 2);
}

}  // namespace
}  // namespace shardwell
