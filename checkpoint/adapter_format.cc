#include "checkpoint/adapter_format.h"

#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "checkpoint/safetensors.h"

namespace shardwell {
namespace {

constexpr int kTensorsPerModule = 3;

bool IsMatrix(const TensorEntry& entry) {
  const auto fits = [](int64_t size) {
    return size > 0 && size <= std::numeric_limits<int>::max();
  };
  return entry.shape.size() == 2 && fits(entry.shape[0]) && fits(entry.shape[1]);
}

// `data` has the bytes that follow the header.
std::optional<AdapterModule> FindModule(const SafetensorsHeader& header, std::string_view name,
                                        std::string_view data) {
  const auto find = [&](std::string_view suffix) {
    const auto it = header.tensors.find(absl::StrCat(name, suffix));
    return it != header.tensors.end() ? it->second : TensorEntry();
  };
  const auto bytes_of = [data](const TensorEntry& entry) {
    return data.substr(entry.begin, entry.end - entry.begin);
  };
  const TensorEntry a = find(".a");
  const TensorEntry b = find(".b");
  const std::string_view scale = bytes_of(find(".scale"));
  const std::optional<DType> dtype = ParseSafetensorsDType(a.dtype);
  if (!dtype || dtype == DType::kFp8 || b.dtype != a.dtype || !IsMatrix(a) || !IsMatrix(b) ||
      a.shape[0] != b.shape[0] || scale.size() != sizeof(float)) {
    return std::nullopt;
  }
  AdapterModule module{.shape = {static_cast<int>(b.shape[1]), static_cast<int>(a.shape[1])},
                       .rank = static_cast<int>(a.shape[0]),
                       .dtype = *dtype,
                       .a = bytes_of(a),
                       .b = bytes_of(b)};
  std::memcpy(&module.scale, scale.data(), sizeof(float));
  return module;
}

}  // namespace

std::string PackAdapter(const AdapterModules& modules) {
  SafetensorsHeader header;
  std::vector<std::string_view> data;
  uint64_t end = 0;
  const auto add = [&](std::string name, DType dtype, std::vector<int64_t> shape,
                       std::string_view bytes) {
    header.tensors[std::move(name)] = {std::string(SafetensorsName(dtype)), std::move(shape), end,
                                       end + bytes.size()};
    data.push_back(bytes);
    end += bytes.size();
  };
  for (const auto& [name, module] : modules) {
    add(name + ".a", module.dtype, {module.rank, module.shape.inputs}, module.a);
    add(name + ".b", module.dtype, {module.rank, module.shape.outputs}, module.b);
    add(name + ".scale", DType::kF32, {},
        {reinterpret_cast<const char*>(&module.scale), sizeof(float)});
  }
  std::string packed = SerializeSafetensorsHeader(header);
  packed.reserve(packed.size() + end);
  for (const std::string_view bytes : data) packed.append(bytes);
  return packed;
}

absl::StatusOr<AdapterModules> UnpackAdapter(std::string_view packed) {
  uint64_t length = 0;
  if (packed.size() < sizeof(length)) return Invalid("the packed adapter is truncated");
  std::memcpy(&length, packed.data(), sizeof(length));
  packed.remove_prefix(sizeof(length));
  if (length > packed.size()) return Invalid("the packed adapter is truncated");
  ASSIGN_OR_RETURN(const SafetensorsHeader header,
                   ParseSafetensorsHeader(packed.substr(0, length)));
  const std::string_view data = packed.substr(length);
  RETURN_IF_ERROR(CheckCoverage(header, data.size()));
  AdapterModules modules;
  for (const auto& [tensor, entry] : header.tensors) {
    std::string_view name = tensor;
    if (!absl::ConsumeSuffix(&name, ".a")) continue;
    if (const auto module = FindModule(header, name, data)) modules.emplace(name, *module);
  }
  if (kTensorsPerModule * modules.size() != header.tensors.size()) {
    return Invalid("the packed adapter has tensors that make no module");
  }
  return modules;
}

}  // namespace shardwell
