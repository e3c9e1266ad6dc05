// The table in which the native and the emulated library look kernels up by name.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_TABLE_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_TABLE_H_

#include <cstddef>
#include <functional>
#include <map>
#include <string>

namespace shardwell::cuda {

// Holds what is needed to launch one kernel.
struct KernelEntry {
  const void* function;
  int threads;  // The size of a thread block.
  int shared_bytes;
  size_t params_bytes;
};

// The key is the kName of the kernel's params struct, followed by the variant.
using KernelTable = std::map<std::string, KernelEntry, std::less<>>;

// Each source file of kernels defines one of these functions, which adds that file's kernels.
void AddAttentionKernels(KernelTable& table);
void AddCopyKernels(KernelTable& table);
void AddDeltaNetKernels(KernelTable& table);
void AddIndexerKernels(KernelTable& table);
void AddLatentAttentionKernels(KernelTable& table);
void AddLatentRowKernels(KernelTable& table);
void AddLibraryInputKernels(KernelTable& table);
void AddLoraKernels(KernelTable& table);
void AddStreamKernels(KernelTable& table);
void AddTiledGemmKernels(KernelTable& table);
void AddTiledQuantizedKernels(KernelTable& table);
void AddProbeKernels(KernelTable& table);
void AddProposalKernels(KernelTable& table);
void AddQuantizedRowKernels(KernelTable& table);
void AddRotateKernels(KernelTable& table);
void AddRoutingKernels(KernelTable& table);
void AddRowKernels(KernelTable& table);
void AddSampleKernel(KernelTable& table);
void AddSmallGemmKernels(KernelTable& table);
void AddSmallQuantizedKernels(KernelTable& table);

// Returns a table of every kernel.
inline KernelTable AllKernels() {
  KernelTable table;
  for (const auto add : {AddAttentionKernels,
                         AddCopyKernels,
                         AddDeltaNetKernels,
                         AddIndexerKernels,
                         AddLatentAttentionKernels,
                         AddLatentRowKernels,
                         AddLibraryInputKernels,
                         AddLoraKernels,
                         AddStreamKernels,
                         AddTiledGemmKernels,
                         AddTiledQuantizedKernels,
                         AddProbeKernels,
                         AddProposalKernels,
                         AddQuantizedRowKernels,
                         AddRotateKernels,
                         AddRoutingKernels,
                         AddRowKernels,
                         AddSampleKernel,
                         AddSmallGemmKernels,
                         AddSmallQuantizedKernels}) {
    add(table);
  }
  return table;
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_TABLE_H_
