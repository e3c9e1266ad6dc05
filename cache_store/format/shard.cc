#include "cache_store/format/shard.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/strings/escaping.h"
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

size_t LayerBytes(const ShardKind& kind) { return TensorCount(kind.layout) * kind.ArrayBytes(); }

// The one manifest that is right for this payload.
Manifest Describe(const ShardKind& kind, const BlockIdentity& block,
                  std::span<const std::byte> payload) {
  Manifest manifest{kind.namespace_id, block.key, kind.numerics_id, block.parent_key};
  const std::string path = AddressOf(kind, block).Path();
  for (const int layer : kind.layers) {
    const Digest digest =
        Sha256()
            .Update(&payload[manifest.blocks.size() * LayerBytes(kind)], LayerBytes(kind))
            .Finish();
    PromptCacheBlock entry{.global_layer = layer,
                           .representation = CacheRepresentation::kKeyOnly,
                           .start = block.start,
                           .end = block.start + kBlockTokens,
                           .shard = path,
                           .first_array = ArrayName(layer, 0),
                           .first_shape = ArrayShape(kind),
                           .first_dtype = std::string(SafetensorsName(kind.dtype)),
                           .logical_bytes = static_cast<uint32_t>(LayerBytes(kind)),
                           .payload_sha256 = ToHex(digest)};
    if (kind.writer.tp_size > 1) entry.rank = kind.writer;
    if (kind.layout == CacheLayout::kKV) {
      entry.representation = CacheRepresentation::kKeyValue;
      entry.second_array = ArrayName(layer, 1);
      entry.second_shape = entry.first_shape;
      entry.second_dtype = entry.first_dtype;
    }
    manifest.blocks.push_back(std::move(entry));
  }
  return manifest;
}

std::string ManifestHash(std::string_view manifest, const BlockIdentity& block) {
  return ToHex(Sha256().Update(manifest).Update(block.tokens.data(), kTokenBytes).Finish());
}

absl::Status Damaged(const absl::Status& status) {
  if (status.ok() || absl::IsUnimplemented(status)) return status;
  // A parser's message may quote the file.
  return absl::DataLossError(absl::CHexEscape(status.message().substr(0, 200)));
}

struct Described {
  SafetensorsHeader header;
  Manifest manifest;
};

absl::StatusOr<Described> ReadHeader(const StoredObject& file) {
  uint64_t length = 0;
  RETURN_IF_ERROR(file.ReadAt(0, &length, sizeof(length)));
  if (length > std::min(kMaxShardHeaderBytes, file.info().size) - sizeof(length)) {
    return absl::DataLossError("it is truncated, or is no safetensors file");
  }
  std::string text(length, '\0');
  RETURN_IF_ERROR(file.ReadAt(sizeof(length), text.data(), length));
  absl::StatusOr<SafetensorsHeader> header = ParseSafetensorsHeader(text);
  RETURN_IF_ERROR(Damaged(header.status()));
  absl::StatusOr<Manifest> manifest = Manifest::FromJson(header->metadata[kManifestKey]);
  RETURN_IF_ERROR(Damaged(manifest.status()));
  return Described{*std::move(header), *std::move(manifest)};
}

// `wanted` is as Layout gives it. The file may have its arrays in another order.
absl::Status ReadArray(const StoredObject& file, const SafetensorsHeader& header,
                       const std::string& name, const TensorEntry& wanted, void* out) {
  const auto found = header.tensors.find(name);
  if (found == header.tensors.end() || found->second.dtype != wanted.dtype ||
      found->second.shape != wanted.shape ||
      found->second.end - found->second.begin != wanted.end - wanted.begin) {
    return absl::DataLossError(absl::StrCat("array ", name, " is missing or of another kind"));
  }
  return file.ReadAt(header.data_offset + found->second.begin, out, wanted.end - wanted.begin);
}

absl::StatusOr<std::vector<TokenId>> ReadTokens(const StoredObject& file,
                                                const SafetensorsHeader& header) {
  RETURN_IF_ERROR(Damaged(CheckCoverage(header, file.info().size - header.data_offset)));
  std::vector<TokenId> tokens(kBlockTokens);
  RETURN_IF_ERROR(ReadArray(file, header, kTokensArray, {"I32", {kBlockTokens}, 0, kTokenBytes},
                            tokens.data()));
  return tokens;
}

absl::Status ReadPayload(const StoredObject& file, Described& found, const ShardKind& kind,
                         const BlockIdentity& block, std::span<std::byte> payload) {
  auto& [header, manifest] = found;
  if (header.metadata[kManifestHashKey] != ManifestHash(header.metadata[kManifestKey], block)) {
    return absl::DataLossError("its manifest or its tokens are damaged");
  }
  const SafetensorsHeader layout = Layout(kind);
  if (header.tensors.size() != layout.tensors.size()) {
    return absl::DataLossError("it has other layers");
  }
  for (const auto& [name, wanted] : layout.tensors) {
    if (name == kTokensArray) continue;
    RETURN_IF_ERROR(ReadArray(file, header, name, wanted, &payload[wanted.begin]));
  }
  if (manifest != Describe(kind, block, payload)) {
    return absl::DataLossError("its arrays are damaged, or it is another shard");
  }
  return absl::OkStatus();
}

// Whether the file is, byte for byte, what this writer would make of the payload that it holds.
// That takes far less time than to parse its header.
bool ReadAsWritten(const StoredObject& file, const ShardKind& kind, const BlockIdentity& block,
                   std::span<std::byte> payload) {
  const uint64_t size = file.info().size;
  const uint64_t data_bytes = payload.size() + kTokenBytes;
  if (size < data_bytes || size - data_bytes > kMaxShardHeaderBytes) return false;
  std::string header(size - data_bytes, '\0');
  std::vector<TokenId> tokens(kBlockTokens);
  return file.ReadAt(0, header.data(), header.size()).ok() &&
         file.ReadAt(header.size(), payload.data(), payload.size()).ok() &&
         file.ReadAt(size - kTokenBytes, tokens.data(), kTokenBytes).ok() &&
         tokens == block.tokens && header == ShardHeader(kind, block, payload);
}

// What the path and the manifest say, provided that the file could hold it.
absl::StatusOr<ShardKind> ClaimedKind(const ObjectInfo& file, const Manifest& manifest) {
  const std::optional<ShardAddress> address = ShardAddress::Parse(file.path);
  if (!address || manifest.blocks.empty() || manifest.blocks[0].shard != file.path) {
    return absl::DataLossError("it is another shard, under the wrong name");
  }
  const PromptCacheBlock& first = manifest.blocks[0];
  const std::optional<DType> dtype = ParseSafetensorsDType(first.first_dtype);
  ShardKind kind{.namespace_id = address->namespace_id,
                 .numerics_id = address->numerics_id,
                 .writer = address->writer,
                 .head_dim = first.first_shape.empty() ? 0 : first.first_shape.back(),
                 .dtype = dtype.value_or(DType::kF16),
                 .shard_class = address->shard_class,
                 .layout = first.second_array.empty() ? CacheLayout::kK : CacheLayout::kKV};
  for (const PromptCacheBlock& entry : manifest.blocks) kind.layers.push_back(entry.global_layer);
  const uint64_t most = std::min(file.size, kMaxShardBytes);
  if (kind.head_dim < 1 || kind.writer.kv_heads.size() > most / kind.head_dim ||
      kind.PayloadBytes() > most || first.start > first.end - kBlockTokens) {
    return absl::DataLossError("its manifest does not fit it");
  }
  return kind;
}

}  // namespace

size_t ShardKind::ArrayBytes() const {
  return size_t{kBlockTokens} * writer.kv_heads.size() * head_dim * SizeOf(dtype);
}

size_t ShardKind::PayloadBytes() const {
  return layers.size() * TensorCount(layout) * ArrayBytes();
}

std::string NamespaceId(const NamespaceInputs& inputs) {
  Sha256 hash;
  hash.Field("weights", ToHex(inputs.weights))
      .Field("config", ToHex(inputs.config))
      .Field("weight_dtype", inputs.weight_dtype)
      .Field("kv_dtype", DTypeName(inputs.kv_dtype))
      .Field("block_tokens", absl::StrCat(kBlockTokens))
      .Field("model_revision", absl::StrCat(inputs.model_revision));
  // Released stores have no such field.
  if (!inputs.quantization.empty()) hash.Field("quantization", inputs.quantization);
  return ToHex(hash.Finish());
}

ShardAddress AddressOf(const ShardKind& kind, const BlockIdentity& block) {
  return {kind.namespace_id, block.key,   KeyStem(block.parent_key),
          kind.shard_class,  kind.writer, kind.numerics_id};
}

std::string ShardHeader(const ShardKind& kind, const BlockIdentity& block,
                        std::span<const std::byte> payload) {
  SafetensorsHeader header = Layout(kind);
  header.metadata[kManifestKey] = Describe(kind, block, payload).ToJson();
  header.metadata[kManifestHashKey] = ManifestHash(header.metadata[kManifestKey], block);
  return SerializeSafetensorsHeader(header);
}

absl::Status ReadShard(const StoredObject& file, const ShardKind& kind, const BlockIdentity& block,
                       std::span<std::byte> payload) {
  if (ReadAsWritten(file, kind, block, payload)) return absl::OkStatus();
  ASSIGN_OR_RETURN(Described found, ReadHeader(file));
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, ReadTokens(file, found.header));
  if (tokens != block.tokens) return absl::DataLossError("it holds other tokens");
  return ReadPayload(file, found, kind, block, payload);
}

absl::Status VerifyShard(const StoredObject& file) {
  ASSIGN_OR_RETURN(Described found, ReadHeader(file));
  BlockIdentity block{found.manifest.block_key, found.manifest.parent_key};
  ASSIGN_OR_RETURN(block.tokens, ReadTokens(file, found.header));
  ASSIGN_OR_RETURN(const ShardKind kind, ClaimedKind(file.info(), found.manifest));
  block.start = found.manifest.blocks[0].start;
  std::vector<std::byte> payload(kind.PayloadBytes());
  return ReadPayload(file, found, kind, block, payload);
}

absl::Status RecogniseShard(const StoredObject& file) { return ReadHeader(file).status(); }

}  // namespace shardwell
