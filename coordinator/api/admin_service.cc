// Checks the arguments of each administrative call, and hands it to the engine.
#include "coordinator/api/admin_service.h"

#include <optional>
#include <string_view>

#include "base/status.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/limits.h"
#include "coordinator/cluster/engine.h"

namespace shardwell {
namespace {

// Returns the size in the field `name` if it `is_given`, and adds it to `call`.
absl::StatusOr<std::optional<int>> ReadSize(std::string_view name, bool is_given, int size,
                                            AdminCall& call) {
  if (!is_given) return std::nullopt;
  call.arguments.push_back({name, size});
  if (size < 1 || size > kMaxParallelSize)
    return InvalidField(name, "must be 1 to ", kMaxParallelSize, ", not ", size);
  return size;
}

}  // namespace

absl::StatusOr<v1::ServerStatus> AdminService::Resize(const v1::ResizeRequest& request,
                                                      AdminCall& call) {
  ASSIGN_OR_RETURN(const std::optional<int> ranks,
                   ReadSize("tensor_parallel_size", request.has_tensor_parallel_size(),
                            request.tensor_parallel_size(), call));
  ASSIGN_OR_RETURN(const std::optional<int> groups,
                   ReadSize("data_parallel_size", request.has_data_parallel_size(),
                            request.data_parallel_size(), call));
  if (!ranks && !groups)
    return Invalid("a resize needs `tensor_parallel_size`, `data_parallel_size` or both");
  RETURN_IF_ERROR(inference_.CheckAdmission());
  RETURN_IF_ERROR(engine_.Resize(ranks, groups));
  return inference_.GetStatus();
}

}  // namespace shardwell
