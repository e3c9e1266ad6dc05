// Every kernel, by name. Each source file adds its own.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_TABLE_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_TABLE_H_

#include <cstddef>
#include <functional>
#include <map>
#include <string>

namespace shardwell::cuda {

struct KernelEntry {
  const void* function;
  int threads;
  int shared_bytes;
  size_t params_bytes;
};

using KernelTable = std::map<std::string, KernelEntry, std::less<>>;

void AddAttentionKernels(KernelTable& table);
void AddCopyKernels(KernelTable& table);
void AddTiledGemmKernels(KernelTable& table);
void AddInt8GemmKernels(KernelTable& table);
void AddProbeKernels(KernelTable& table);
void AddRotateKernels(KernelTable& table);
void AddRoutingKernels(KernelTable& table);
void AddRowKernels(KernelTable& table);
void AddSampleKernel(KernelTable& table);
void AddSmallGemmKernels(KernelTable& table);

inline KernelTable AllKernels() {
  KernelTable table;
  for (const auto add : {AddAttentionKernels, AddCopyKernels, AddTiledGemmKernels,
                         AddInt8GemmKernels, AddProbeKernels, AddRotateKernels, AddRoutingKernels,
                         AddRowKernels, AddSampleKernel, AddSmallGemmKernels}) {
    add(table);
  }
  return table;
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_TABLE_H_
