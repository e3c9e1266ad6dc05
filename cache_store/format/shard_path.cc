// Formats and parses the paths of shards.
#include "cache_store/format/shard_path.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "cache_store/format/block_key.h"

namespace shardwell {
namespace {

constexpr size_t kStemDigits = 16;
// The number of random characters that end the name of a temporary file.
constexpr size_t kTemporarySuffixLength = 6;
constexpr std::string_view kExtension = ".safetensors";

// Returns whether `text` is 16 hex digits, as a key stem and a numerics id are.
bool IsShortDigest(std::string_view text) {
  return text.size() == kStemDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Parses a word such as "rank3", for the label "rank".
bool ParseLabelledNumber(std::string_view text, std::string_view label, int* out) {
  return absl::SimpleAtoi(absl::StripPrefix(text, label), out);
}

}  // namespace

std::string KeyStem(std::string_view key) {
  return std::string(key.empty() ? "root" : key.substr(0, kStemDigits));
}

std::string ShardAddress::Folder() const {
  return absl::StrCat(namespace_id, "/", key.substr(0, 2), "/", parent_stem, "/", key);
}

std::string ShardAddress::Path() const {
  return absl::StrCat(Folder(), "/", NameOf(shard_class), "-tp", writer.tp_size, "-rank",
                      writer.tp_rank, "-h", writer.kv_heads.begin, "-", writer.kv_heads.end, "-",
                      numerics_id, kExtension);
}

std::optional<ShardAddress> ShardAddress::Parse(std::string_view path) {
  // A path is NAMESPACE/KEY[0:2]/PARENT/KEY/CLASS-tpN-rankN-hN-N-NUMERICS.safetensors.
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  if (parts.size() != 5) return std::nullopt;
  const std::vector<std::string_view> words =
      absl::StrSplit(absl::StripSuffix(parts[4], kExtension), '-');
  if (words.size() != 6) return std::nullopt;
  ShardAddress address{.namespace_id = std::string(parts[0]),
                       .key = std::string(parts[3]),
                       .parent_stem = std::string(parts[2]),
                       .numerics_id = std::string(words[5])};
  const std::optional<ShardClass> shard_class = ParseShardClass(words[0]);
  if (!shard_class) return std::nullopt;
  address.shard_class = *shard_class;
  CacheRankIdentity& writer = address.writer;
  const bool valid =
      IsKey(address.namespace_id) && IsKey(address.key) &&
      (IsShortDigest(address.parent_stem) || address.parent_stem == KeyStem("")) &&
      (IsShortDigest(address.numerics_id) || address.numerics_id == kInexactNumerics) &&
      ParseLabelledNumber(words[1], "tp", &writer.tp_size) &&
      ParseLabelledNumber(words[2], "rank", &writer.tp_rank) &&
      ParseLabelledNumber(words[3], "h", &writer.kv_heads.begin) &&
      ParseLabelledNumber(words[4], "", &writer.kv_heads.end) && writer.tp_rank < writer.tp_size &&
      writer.kv_heads.size() > 0;
  // The comparison rejects other spellings, such as leading zeros, and a wrong second folder.
  return valid && address.Path() == path ? std::optional(address) : std::nullopt;
}

bool IsTemporaryShard(std::string_view path) {
  const size_t mark = path.rfind(kTemporaryFileInfix);
  if (mark == std::string_view::npos) return false;
  const std::string_view random = path.substr(mark + kTemporaryFileInfix.size());
  return random.size() == kTemporarySuffixLength &&
         std::ranges::all_of(random, absl::ascii_isalnum) &&
         ShardAddress::Parse(path.substr(0, mark));
}

}  // namespace shardwell
