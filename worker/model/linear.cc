#include "worker/model/linear.h"

namespace shardwell {

void Linear::MatMul(const Pass& pass, View in, View out) const {
  if (IsAdaptedIn(pass)) pass.lora->Shrink(*lora_matrix, in);
  pass.backend.MatMul(in, *weights, out);
  if (IsAdaptedIn(pass)) pass.lora->Expand(*lora_matrix, out);
}

void Linear::MatMulHeads(const Pass& pass, View in, int heads, View out) const {
  if (IsAdaptedIn(pass)) pass.lora->Shrink(*lora_matrix, in);
  pass.backend.MatMulHeads(in, *weights, heads, out);
  if (IsAdaptedIn(pass)) pass.lora->Expand(*lora_matrix, out);
}

void Linear::GatedMatMul(const Pass& pass, const Gating& gating, View in, View gate_up,
                         View out) const {
  if (!IsAdaptedIn(pass)) return pass.backend.GatedMatMul(gating, in, *weights, gate_up, out);
  MatMul(pass, in, gate_up);
  pass.backend.Gate(gating, gate_up, out);
}

}  // namespace shardwell
