// Conformance tests of the operations that a backend may fuse, which must give the bits of the
// operations that they stand for.
#include <vector>

#include "kernels/conformance/conformance.h"

namespace shardwell {
namespace {

constexpr int kInputs = 100;
constexpr Gating kGatings[] = {{},
                               {.activation = Activation::kGeluTanh},
                               {.limit = 0.7F, .up_offset = 1, .slope = 1.7F, .interleaved = true}};

// Downloads `view` with the padding of its rows, which must stay zero.
std::vector<float> WithPadding(Backend& backend, View view) {
  return Dense::From(backend, view.Columns({0, static_cast<int>(view.stride)})).values;
}

TEST_P(Conformance, AGatedMatMulHasTheBitsOfItsSteps) {
  Backend& backend = *backend_;
  const auto allocate = [&](int rows, int cols) {
    return Unwrap(AllocateView(backend, rows, cols, activation_dtype()));
  };
  for (const auto& [units, rows] : {std::pair(31, 1), {32, 8}, {45, 13}, {45, 17}}) {
    const std::vector<float> bias = Dense::Random(1, 2 * units, 3).values;
    MatrixSource source =
        RandomSource(Encoding::Float(StoredTypes().back()), 2 * units, kInputs, 1);
    if (rows > 1) source.bias = bias;
    const auto matrix = Unwrap(backend.LoadMatrix(source));
    const OwnedView in = Dense::Random(rows, kInputs, 2).On(backend, activation_dtype());
    for (const Gating& gating : kGatings) {
      const OwnedView gate_up = allocate(rows, 2 * units);
      const OwnedView fused = allocate(rows, units);
      const OwnedView expected = allocate(rows, units);
      backend.GatedMatMul(gating, in.view, *matrix, gate_up.view, fused.view);
      backend.MatMul(in.view, *matrix, gate_up.view);
      backend.Gate(gating, gate_up.view, expected.view);
      EXPECT_EQ(WithPadding(backend, fused.view), WithPadding(backend, expected.view)) << rows;
    }
  }
}

TEST_P(Conformance, GatedExpertsHaveTheBitsOfTheirSteps) {
  constexpr Routing kRouting{.experts = 3, .per_token = 2};
  constexpr int kUnits = 67;
  Backend& backend = *backend_;
  const auto allocate = [&](int rows, int cols) {
    return Unwrap(AllocateView(backend, rows, cols, activation_dtype()));
  };
  const auto biases = ArrayOn(backend, Dense::Random(kRouting.experts, 2 * kUnits, 4).values);
  for (const Encoding& encoding : {Encoding::Float(StoredTypes().back()), Encoding::Int8()}) {
    const MatrixSource sources[] = {RandomSource(encoding, 2 * kUnits, kInputs, 1),
                                    RandomSource(encoding, 2 * kUnits, kInputs, 2),
                                    RandomSource(encoding, 2 * kUnits, kInputs, 3)};
    const auto experts = Unwrap(backend.LoadExperts(sources));
    for (const auto& [tokens, variant] : {std::pair(1, 0), {30, 1}, {40, 0}, {5, 2}}) {
      const Gating& gating = kGatings[variant];
      const float* own_biases = gating.interleaved ? biases.get() : nullptr;
      const OwnedView in = Dense::Random(tokens, kInputs, 5).On(backend, activation_dtype());
      const OwnedView logits = Dense::Random(tokens, kRouting.experts, 6).On(backend);
      const OwnedRoutes owned = Unwrap(AllocateRoutes(backend, kRouting, tokens));
      const Routes& routes = owned.routes;
      backend.Route(kRouting, nullptr, logits.view, routes);
      const OwnedView inputs = allocate(routes.rows(), kInputs);
      const OwnedView gate_up = allocate(routes.rows(), 2 * kUnits);
      const OwnedView fused = allocate(routes.rows(), kUnits);
      const OwnedView expected = allocate(routes.rows(), kUnits);
      backend.GatedMatMulExperts(gating, in.view, *experts, own_biases, routes,
                                 {inputs.view, gate_up.view}, fused.view);
      backend.CopyRows(in.view, {routes.rows(), routes.row_tokens}, inputs.view);
      backend.MatMulExperts(inputs.view, *experts, routes, gate_up.view);
      if (own_biases != nullptr)
        backend.AdjustExperts({.biases = own_biases}, routes, gate_up.view);
      backend.Gate(gating, gate_up.view, expected.view);
      EXPECT_EQ(WithPadding(backend, fused.view), WithPadding(backend, expected.view))
          << encoding.Describe() << ", " << tokens << " tokens";
    }
  }
}

}  // namespace
}  // namespace shardwell
