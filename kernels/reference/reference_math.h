// Vector arithmetic that the reference backend's files share. All sums are in double.
#ifndef SHARDWELL_KERNELS_REFERENCE_REFERENCE_MATH_H_
#define SHARDWELL_KERNELS_REFERENCE_REFERENCE_MATH_H_

#include <cmath>

namespace shardwell::reference {

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Returns the dot product of two vectors, summed in order.
inline double Dot(const float* a, const float* b, int size) {
  double sum = 0;
  for (int i = 0; i < size; ++i) sum += double{a[i]} * b[i];
  return sum;
}

// Writes the RMS norm of `in`, times `weight`, to `out`, which may be `in`. A null `weight` stands
// for ones.
inline void RmsNorm(const float* in, const float* weight, float epsilon, int size, float* out) {
  const double scale = 1 / std::sqrt(Dot(in, in, size) / size + epsilon);
  for (int i = 0; i < size; ++i) {
    out[i] = static_cast<float>(in[i] * scale * (weight != nullptr ? weight[i] : 1));
  }
}

}  // namespace shardwell::reference

#endif  // SHARDWELL_KERNELS_REFERENCE_REFERENCE_MATH_H_
