// The reference backend's LoRA.
#ifndef SHARDWELL_KERNELS_REFERENCE_REFERENCE_LORA_H_
#define SHARDWELL_KERNELS_REFERENCE_REFERENCE_LORA_H_

#include <memory>

#include "kernels/lora.h"

namespace shardwell {

std::unique_ptr<LoraKernels> MakeReferenceLora(const LoraLayout& layout);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_REFERENCE_REFERENCE_LORA_H_
