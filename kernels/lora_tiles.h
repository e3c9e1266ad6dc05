// Groups a batch's tokens by their LoRA adapter, so that a kernel reads an adapter's weights once
// for many tokens.
#ifndef SHARDWELL_KERNELS_LORA_TILES_H_
#define SHARDWELL_KERNELS_LORA_TILES_H_

#include <cstdint>
#include <span>
#include <vector>

namespace shardwell {

// Stands in the place of an adapter slot for a token of the base model.
inline constexpr int32_t kNoAdapter = -1;

inline constexpr int kLoraTileRows = 16;

// Some tokens that have the same adapter. They need not be neighbours in the batch.
struct LoraTile {
  int32_t slot = 0;
  int32_t count = 0;
  int32_t rows[kLoraTileRows] = {};  // The first `count` are the tokens' indexes in the batch.

  friend bool operator==(const LoraTile&, const LoraTile&) = default;
};

// Returns tiles that hold each token that has an adapter. `token_slots` has each token's adapter
// slot. Of one slot's tiles, only the last may be partly filled.
std::vector<LoraTile> MakeLoraTiles(std::span<const int32_t> token_slots);

// Returns the most tiles that a batch of so many tokens can have.
int MostLoraTiles(int tokens, int slots);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_LORA_TILES_H_
