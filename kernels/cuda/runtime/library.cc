// Finds and opens the CUDA library with dlopen.
#include "kernels/cuda/runtime/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/collective/nccl_settings.h"

namespace shardwell::cuda {
namespace {

constexpr char kFileName[] = "libshardwell_cuda.so";
constexpr char kWhereToGetIt[] =
    "`tools/build --cuda` builds the CUDA library, and a release has it in lib/";

}  // namespace

absl::StatusOr<Runtime*> LoadRuntime(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    return absl::FailedPreconditionError(absl::StrCat("there is no ", path, "; ", kWhereToGetIt));
  }
  void* library = dlopen(std::filesystem::absolute(path, error).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot load ", path, ": ", dlerror(),
                     "; put the folders of CUDA 13's cuBLAS and NCCL in LD_LIBRARY_PATH"));
  }
  const auto entry =
      reinterpret_cast<decltype(&ShardwellCudaRuntime)>(dlsym(library, "ShardwellCudaRuntime"));
  Runtime* runtime = entry != nullptr ? entry(kRuntimeRevision) : nullptr;
  if (runtime == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(path, " is not the CUDA library of this release; ", kWhereToGetIt));
  }
  SetUpNccl();
  return runtime;
}

absl::StatusOr<Runtime*> LoadDefaultRuntime() {
  if (const char* path = std::getenv("SHARDWELL_CUDA_LIBRARY"); path != nullptr && *path != '\0') {
    return LoadRuntime(path);
  }
  if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr) {
    return absl::NotFoundError(
        "there is no NVIDIA driver (libcuda.so.1); a GPU needs release 580 or later, and a "
        "container must be given its GPUs");
  }
  std::error_code error;
  const auto folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  const auto beside_program = folder / kFileName;
  const auto in_release_lib = folder.parent_path() / "lib" / kFileName;
  const bool is_release = !std::filesystem::exists(beside_program, error) &&
                          std::filesystem::exists(in_release_lib, error);
  return LoadRuntime(is_release ? in_release_lib : beside_program);
}

}  // namespace shardwell::cuda
