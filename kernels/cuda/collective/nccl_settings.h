// Sets the environment variables from which NCCL takes its settings. NCCL reads them once in a
// process, when it first makes or joins a group, so call these functions before that.
#ifndef SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_SETTINGS_H_
#define SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_SETTINGS_H_

namespace shardwell::cuda {

// Sets the variables that every process needs. LoadRuntime calls it.
void SetUpNccl();

// Keeps NCCL's sockets on loopback and off InfiniBand, unless the user has set those variables. The
// process can then never join ranks on another host.
void ConfineNcclToThisHost();

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_SETTINGS_H_
