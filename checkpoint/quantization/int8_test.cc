// Tests the rounding and the scale of int8 quantisation.
#include "checkpoint/quantization/int8.h"

#include <cmath>
#include <vector>

#include "base/testing/testing.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;

TEST(QuantizeTest, RoundsToNearestWithTiesToEven) {
  const std::vector<float> row = {-254, 253.9F, 1, 3, -3, 0.9F, -1.1F};
  std::vector<int8_t> values(row.size());
  EXPECT_EQ(QuantizeRow(row, {0, 7}, values.data()), 2);
  EXPECT_THAT(values, ElementsAre(-127, 127, 0, 2, -2, 0, -1));
}

TEST(QuantizeTest, TheScaleIsThatOfTheWholeRow) {
  std::vector<int8_t> values(3, 99);
  EXPECT_EQ(QuantizeRow(std::vector<float>{1, 4, -8, 508}, {1, 3}, values.data()), 4);
  EXPECT_THAT(values, ElementsAre(1, -2, 99));
}

TEST(QuantizeTest, ARowWithNoUsableScaleBecomesZerosOrNaN) {
  for (const float last : {0.0F, 1e-40F, INFINITY, -INFINITY, NAN}) {
    std::vector<int8_t> values(2, 99);
    const float scale = QuantizeRow(std::vector<float>{0, last / 2, last}, {0, 2}, values.data());
    EXPECT_THAT(scale, testing::NanSensitiveFloatEq(std::isfinite(last) ? 0 : NAN)) << last;
    EXPECT_THAT(values, ElementsAre(0, 0));
  }
}

}  // namespace
}  // namespace shardwell
