// NCCL takes its settings from the environment, and reads them once in a process, when it first
// makes or joins a group.
#ifndef SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_SETTINGS_H_
#define SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_SETTINGS_H_

namespace shardwell::cuda {

// Sets what every process needs. Loading the CUDA library calls it.
void SetUpNccl();

// Keeps NCCL's sockets on loopback and off InfiniBand, unless the user has set those variables. The
// process can then never join ranks on another host.
void ConfineNcclToThisHost();

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_SETTINGS_H_
