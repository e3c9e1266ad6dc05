// The advice that errors give when GPU ranks cannot reach each other.
#ifndef SHARDWELL_BASE_NCCL_ADVICE_H_
#define SHARDWELL_BASE_NCCL_ADVICE_H_

#include <string_view>

namespace shardwell {

// The text is shared because either a rank or the coordinator may be the first to notice the
// failure.
inline constexpr std::string_view kNcclAdvice =
    "check that every rank is running, has a GPU of its own and can reach the others, and that "
    "/dev/shm has 1 GiB. On a PCIe host or a virtual machine, a hang usually means that peer "
    "access "
    "between the GPUs is broken, which NCCL_P2P_DISABLE=1 works around. `shardwell doctor` tests "
    "NCCL with and without it, and NCCL_DEBUG=WARN makes NCCL say more";

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NCCL_ADVICE_H_
