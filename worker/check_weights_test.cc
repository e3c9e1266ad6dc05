#include "worker/check_weights.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/testing/testing.h"

namespace shardwell {
namespace {

// Checks a file with a tensor "a" of one zero, and a tensor "b" of these bytes.
absl::Status Check(DType dtype, const std::string& bytes, int part = 0, int parts = 1) {
  const auto count = static_cast<int64_t>(bytes.size() / SizeOf(dtype));
  SafetensorsHeader header;
  header.tensors["a"] = {"F32", {1}, 0, 4};
  header.tensors["b"] = {std::string(SafetensorsName(dtype)), {count}, 4, 4 + bytes.size()};
  const std::string folder = MakeTempDirectory();
  const std::string path = folder + "/model.safetensors";
  CHECK_OK(
      WriteFileAtomically(path, SerializeSafetensorsHeader(header) + std::string(4, 0) + bytes));
  const std::atomic<bool> cancelled = false;
  return CheckValues(*Unwrap(OpenCheckpoint({path}, folder)), part, parts, cancelled);
}

// The values are every pattern of a type's top 16 bits, and their conversion to float is the
// oracle.
TEST(CheckValuesTest, RefusesExactlyTheValuesThatAreNotFinite) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kFp8}) {
    SCOPED_TRACE(DTypeName(dtype));
    const size_t size = SizeOf(dtype);
    std::string finite;
    std::vector<std::string> others;
    for (uint32_t top = 0; top < 1 << 16; ++top) {
      const uint32_t bits = top << 16;
      const std::string value(reinterpret_cast<const char*>(&bits) + sizeof(bits) - size, size);
      float converted = 0;
      Convert(value.data(), dtype, &converted, DType::kF32, 1);
      std::string& list = std::isfinite(converted) ? finite : others.emplace_back();
      list += value;
    }
    // The tensor takes several reads, and ends inside a word.
    while (finite.size() < 600'000) finite += finite;
    EXPECT_OK(Check(dtype, finite + finite.substr(0, size)));
    for (const std::string& bad : {others.front(), others[others.size() / 2], others.back()}) {
      EXPECT_THAT(Check(dtype, finite + bad), FailsWith("tensor b holds NaN"));
      EXPECT_THAT(Check(dtype, absl::StrCat(finite.substr(0, size), bad, finite)),
                  FailsWith("tensor b"));
    }
  }
}

TEST(CheckValuesTest, EachTensorIsInOnePart) {
  const std::string nan = "\xff\xff";
  EXPECT_OK(Check(DType::kBF16, nan, /*part=*/0, /*parts=*/3));
  EXPECT_THAT(Check(DType::kBF16, nan, /*part=*/1, /*parts=*/3), FailsWith("tensor b"));
  EXPECT_OK(Check(DType::kBF16, nan, /*part=*/2, /*parts=*/3));
}

}  // namespace
}  // namespace shardwell
