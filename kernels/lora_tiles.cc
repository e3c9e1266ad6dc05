#include "kernels/lora_tiles.h"

#include <algorithm>
#include <cstddef>
#include <map>

namespace shardwell {

std::vector<LoraTile> MakeLoraTiles(std::span<const int32_t> token_slots) {
  std::vector<LoraTile> tiles;
  std::map<int32_t, size_t> last_tile_of_slot;
  for (int32_t token = 0; token < token_slots.size(); ++token) {
    const int32_t slot = token_slots[token];
    if (slot == kNoAdapter) continue;
    const auto [last, is_new] = last_tile_of_slot.try_emplace(slot);
    if (is_new || tiles[last->second].count == kLoraTileRows) {
      last->second = tiles.size();
      tiles.push_back({.slot = slot});
    }
    LoraTile& tile = tiles[last->second];
    tile.rows[tile.count++] = token;
  }
  return tiles;
}

// A slot's first token begins a tile, and each further tile takes kLoraTileRows more tokens.
int MostLoraTiles(int tokens, int slots) {
  const int used_slots = std::min(tokens, slots);
  return used_slots + (tokens - used_slots) / kLoraTileRows;
}

}  // namespace shardwell
