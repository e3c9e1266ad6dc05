// The kernels that move bits and compute nothing.
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {
namespace {

// In as many whole units as the addresses allow. Returns the bytes that it copied.
template <typename Unit>
DEVICE int CopyUnits(const std::byte* from, std::byte* to, int bytes) {
  if (reinterpret_cast<uintptr_t>(to) % sizeof(Unit) != 0) return 0;
  const int units = bytes / static_cast<int>(sizeof(Unit));
  for (int i = ThreadIndex(); i < units; i += kPlainThreads) {
    reinterpret_cast<Unit*>(to)[i] = reinterpret_cast<const Unit*>(from)[i];
  }
  return units * static_cast<int>(sizeof(Unit));
}

struct Upload : PlainKernel<UploadParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const UploadPiece piece = p.pieces[BlockIndex()];
    int done = CopyUnits<Chunk>(piece.from, piece.to, piece.bytes);
    done += CopyUnits<uint32_t>(piece.from + done, piece.to + done, piece.bytes - done);
    CopyUnits<uint8_t>(piece.from + done, piece.to + done, piece.bytes - done);
  }
};

struct CopyRows : PlainKernel<CopyRowsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const int64_t row = GridThread() / p.words;
    const int64_t word = GridThread() - row * p.words;
    if (row >= p.moves.count) return;
    const int64_t source = p.moves.from != nullptr ? p.moves.from[row] : row;
    const int64_t target = p.moves.to != nullptr ? p.moves.to[row] : row;
    p.to[target * p.to_stride + word] = p.from[source * p.from_stride + word];
  }
};

struct MovePages : PlainKernel<MovePagesParams> {
  template <typename Unit>
  static DEVICE void Move(const Params& p) {
    constexpr int kUnit = sizeof(Unit) / sizeof(uint16_t);
    const int heads = p.pool.heads;
    const int head_units = p.pool.head_dim / kUnit;
    const int units = kPageTokens * heads * head_units;
    const size_t page = p.pages[BlockIndex() % p.count];
    uint16_t* stored = static_cast<uint16_t*>(p.pool.keys) +
                       BlockIndex() / p.count * p.tensor_stride +
                       page * heads * kPageTokens * p.pool.padded_dim;
    Unit* packed = reinterpret_cast<Unit*>(p.packed) + int64_t{BlockIndex()} * units;
    for (int i = ThreadIndex(); i < units; i += kThreads) {
      const int row = i / head_units % heads * kPageTokens + i / head_units / heads;
      Unit& unit = reinterpret_cast<Unit*>(stored + row * p.pool.padded_dim)[i % head_units];
      if (p.to_pool) {
        unit = packed[i];
      } else {
        packed[i] = unit;
      }
    }
  }

  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    p.pool.head_dim % kOctet == 0 ? Move<Chunk>(p) : Move<uint32_t>(p);
  }
};

}  // namespace

void AddCopyKernels(KernelTable& table) {
  Add<Upload>(table);
  Add<CopyRows>(table);
  Add<MovePages>(table);
}

}  // namespace shardwell::cuda
