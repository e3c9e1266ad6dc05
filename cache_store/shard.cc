#include "cache_store/shard.h"

#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "checkpoint/safetensors.h"

namespace shardwell {
namespace {

constexpr char kTokensArray[] = "token_ids";
constexpr char kManifestKey[] = "manifest";
constexpr char kManifestHashKey[] = "manifest_sha256";
constexpr size_t kTokenBytes = kBlockTokens * sizeof(TokenId);

std::string ArrayName(int layer, int tensor) {
  return absl::StrCat("layers.", layer, tensor == 0 ? ".key" : ".value");
}

std::vector<int> ArrayShape(const ShardKind& kind) {
  return {kBlockTokens, kind.writer.kv_heads.size(), kind.head_dim};
}

// The arrays as this writer lays them out: the payload, then the tokens.
SafetensorsHeader Layout(const ShardKind& kind) {
  const std::vector<int> shape = ArrayShape(kind);
  SafetensorsHeader header;
  uint64_t at = 0;
  for (const int layer : kind.layers) {
    for (int tensor = 0; tensor < TensorCount(kind.layout); ++tensor) {
      header.tensors[ArrayName(layer, tensor)] = {std::string(SafetensorsName(kind.dtype)),
                                                  {shape.begin(), shape.end()},
                                                  at,
                                                  at + kind.ArrayBytes()};
      at += kind.ArrayBytes();
    }
  }
  header.tensors[kTokensArray] = {"I32", {kBlockTokens}, at, at + kTokenBytes};
  return header;
}

// The one manifest that is right for this payload.
Manifest Describe(const ShardKind& kind, const BlockIdentity& block,
                  std::span<const std::byte> payload) {
  Manifest manifest{kind.namespace_id, block.key, kind.numerics_id, block.parent_key};
  for (const int layer : kind.layers) {
    const size_t bytes = TensorCount(kind.layout) * kind.ArrayBytes();
    PromptCacheBlock entry{
        .global_layer = layer,
        .representation = CacheRepresentation::kKeyOnly,
        .start = block.start,
        .end = block.start + kBlockTokens,
        .shard = ShardPath(kind, block),
        .first_array = ArrayName(layer, 0),
        .first_shape = ArrayShape(kind),
        .first_dtype = std::string(SafetensorsName(kind.dtype)),
        .logical_bytes = static_cast<uint32_t>(bytes),
        .payload_sha256 = ToHex(Sha256().Update(payload.data(), bytes).Finish())};
    if (kind.writer.tp_size > 1) entry.rank = kind.writer;
    if (kind.layout == CacheLayout::kKV) {
      entry.representation = CacheRepresentation::kKeyValue;
      entry.second_array = ArrayName(layer, 1);
      entry.second_shape = entry.first_shape;
      entry.second_dtype = entry.first_dtype;
    }
    manifest.blocks.push_back(std::move(entry));
    payload = payload.subspan(bytes);
  }
  return manifest;
}

std::string ManifestHash(std::string_view manifest, const BlockIdentity& block) {
  return ToHex(Sha256().Update(manifest).Update(block.tokens.data(), kTokenBytes).Finish());
}

}  // namespace

size_t ShardKind::ArrayBytes() const {
  return size_t{kBlockTokens} * writer.kv_heads.size() * head_dim * SizeOf(dtype);
}

size_t ShardKind::PayloadBytes() const {
  return layers.size() * TensorCount(layout) * ArrayBytes();
}

std::string NamespaceId(const NamespaceInputs& inputs) {
  return ToHex(Sha256()
                   .Field("weights", ToHex(inputs.weights))
                   .Field("config", ToHex(inputs.config))
                   .Field("weight_dtype", inputs.weight_dtype)
                   .Field("kv_dtype", DTypeName(inputs.kv_dtype))
                   .Field("block_tokens", absl::StrCat(kBlockTokens))
                   .Field("model_revision", absl::StrCat(inputs.model_revision))
                   .Finish());
}

std::string ShardPath(const ShardKind& kind, const BlockIdentity& block) {
  const CacheRankIdentity& writer = kind.writer;
  return absl::StrCat(kind.namespace_id, "/", block.key.substr(0, 2), "/", block.key, "/",
                      NameOf(kind.layer_class), "-tp", writer.tp_size, "-rank", writer.tp_rank,
                      "-h", writer.kv_heads.begin, "-", writer.kv_heads.end, "-", kind.numerics_id,
                      ".safetensors");
}

std::string EncodeShard(const ShardKind& kind, const BlockIdentity& block,
                        std::span<const std::byte> payload) {
  SafetensorsHeader header = Layout(kind);
  header.metadata[kManifestKey] = Describe(kind, block, payload).ToJson();
  header.metadata[kManifestHashKey] = ManifestHash(header.metadata[kManifestKey], block);
  return absl::StrCat(
      SerializeSafetensorsHeader(header),
      std::string_view(reinterpret_cast<const char*>(payload.data()), payload.size()),
      std::string_view(reinterpret_cast<const char*>(block.tokens.data()), kTokenBytes));
}

absl::Status ReadShard(const InputFile& file, const ShardKind& kind, const BlockIdentity& block,
                       std::span<std::byte> payload) {
  ASSIGN_OR_RETURN(SafetensorsHeader header, ReadSafetensorsHeader(file));
  ASSIGN_OR_RETURN(const Manifest manifest, Manifest::FromJson(header.metadata[kManifestKey]));

  std::vector<TokenId> tokens(kBlockTokens);
  for (const auto& [name, wanted] : Layout(kind).tensors) {
    const TensorEntry& found = header.tensors[name];
    const size_t bytes = wanted.end - wanted.begin;
    if (found.dtype != wanted.dtype || found.shape != wanted.shape ||
        found.end - found.begin != bytes) {
      return absl::DataLossError(absl::StrCat("array ", name, " is missing or of another kind"));
    }
    void* out = name == kTokensArray ? static_cast<void*>(tokens.data()) : &payload[wanted.begin];
    RETURN_IF_ERROR(file.ReadAt(header.data_offset + found.begin, out, bytes));
  }
  if (tokens != block.tokens) return absl::DataLossError("it holds other tokens");
  if (header.metadata[kManifestHashKey] != ManifestHash(header.metadata[kManifestKey], block)) {
    return absl::DataLossError("its manifest is damaged");
  }
  if (manifest != Describe(kind, block, payload)) {
    return absl::DataLossError("its arrays are damaged, or it is another block's shard");
  }
  return absl::OkStatus();
}

}  // namespace shardwell
