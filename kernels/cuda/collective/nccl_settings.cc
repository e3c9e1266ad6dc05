// Changes the environment in a way that is safe while other threads read it.
#include "kernels/cuda/collective/nccl_settings.h"

#include <unistd.h>

#include <cstdlib>
#include <list>
#include <string>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"

namespace shardwell::cuda {
namespace {

// Works like setenv, which cannot be used because it may free the list of variables while another
// thread's getenv walks it. This function points `environ` at a new list, and never frees one.
void SetVariable(const char* name, std::string_view value, bool overwrite) {
  struct NeverFreed {
    absl::Mutex mutex;
    std::list<std::string> variables;
    std::list<std::vector<char*>> lists;
  };
  static absl::NoDestructor<NeverFreed> storage;
  const absl::MutexLock lock(storage->mutex);
  const char* old_value = std::getenv(name);
  if (old_value != nullptr && (!overwrite || old_value == value)) return;
  const std::string prefix = absl::StrCat(name, "=");
  std::vector<char*>& list = storage->lists.emplace_back();
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with(prefix)) list.push_back(*variable);
  }
  list.push_back(storage->variables.emplace_back(absl::StrCat(prefix, value)).data());
  list.push_back(nullptr);
  __atomic_store_n(&environ, list.data(), __ATOMIC_RELEASE);
}

}  // namespace

void SetUpNccl() {
  // A 1 here would override the non-blocking communicator, on which every deadline depends.
  SetVariable("NCCL_COMM_BLOCKING", "0", /*overwrite=*/true);
  // Registering a graph's buffers makes a capture wait for the peers.
  SetVariable("NCCL_GRAPH_REGISTER", "0", /*overwrite=*/false);
}

void ConfineNcclToThisHost() {
  SetVariable("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/false);
  SetVariable("NCCL_IB_DISABLE", "1", /*overwrite=*/false);
  SetVariable("NCCL_RAS_ENABLE", "0", /*overwrite=*/false);
}

}  // namespace shardwell::cuda
