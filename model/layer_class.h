#ifndef SHARDWELL_MODEL_LAYER_CLASS_H_
#define SHARDWELL_MODEL_LAYER_CLASS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace shardwell {

// Layers whose KV is kept alike. Each class has its own pool and its own shards.
enum class LayerClass : uint8_t {
  kFull,    // Keeps every page. Every model has it: if all layers slide, they are of this class.
  kWindow,  // Has page numbers of its own, and gives up those behind the window.
  kDraft,   // An MTP head's layer. It goes by the page numbers of kFull.
};

inline constexpr std::array kLayerClasses = {LayerClass::kFull, LayerClass::kWindow,
                                             LayerClass::kDraft};

template <typename T>
struct ByClass {
  T& operator[](LayerClass c) { return values[static_cast<size_t>(c)]; }
  const T& operator[](LayerClass c) const { return values[static_cast<size_t>(c)]; }

  std::array<T, kLayerClasses.size()> values{};
};

inline std::string_view NameOf(LayerClass c) {
  return ByClass<std::string_view>{{"full", "window", "draft"}}[c];
}

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_LAYER_CLASS_H_
