#include "base/sha256_each.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace shardwell {
namespace {

#ifdef __x86_64__
#define SHARDWELL_WIDE __attribute__((target("avx512f,avx512bw")))

constexpr size_t kLanes = 16;
constexpr size_t kLeastLanes = 7;  // Fewer parts are faster one at a time.
constexpr size_t kChunkBytes = 64;

// One 32-bit word of each part.
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

// FIPS 180-4's constants: the first bits of the fractions of the primes' square and cube roots.
struct Constants {
  Constants() {
    const auto bits = [](double root) {
      return static_cast<uint32_t>(std::fmod(root, 1) * 0x1p32);
    };
    for (size_t n = 2, found = 0; found < round.size(); ++n) {
      size_t factor = 2;
      while (n % factor != 0) ++factor;
      if (factor < n) continue;
      if (found < initial.size()) initial[found] = bits(std::sqrt(n));
      round[found++] = bits(std::cbrt(n));
    }
  }

  std::array<uint32_t, 8> initial{};
  std::array<uint32_t, 64> round{};
};

SHARDWELL_WIDE inline Words Rotate(Words x, int bits) { return x >> bits | x << (32 - bits); }

SHARDWELL_WIDE inline Words SwapBytes(Words x) {
  return (Rotate(x, 8) & 0xFF00FF00) | (Rotate(x, 24) & 0x00FF00FF);
}

// The chunk at `at` of each part, as a vector for each word. Four rounds of interleaving do it.
SHARDWELL_WIDE inline void Load(const std::byte* const* parts, size_t at, Words* words) {
  Words other[kLanes];
#pragma GCC unroll 16
  for (size_t lane = 0; lane < kLanes; ++lane) {
    std::memcpy(&words[lane], parts[lane] + at, kChunkBytes);
    __builtin_prefetch(parts[lane] + at + 4 * kChunkBytes);
    words[lane] = SwapBytes(words[lane]);
  }
#pragma GCC unroll 32
  for (size_t step = 0; step < 32; ++step) {
    const Words* in = (step / 8 % 2 == 0 ? words : other) + step % 8;
    Words* out = (step / 8 % 2 == 0 ? other : words) + 2 * (step % 8);
    out[0] = __builtin_shufflevector(in[0], in[8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22,
                                     7, 23);
    out[1] = __builtin_shufflevector(in[0], in[8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
                                     30, 15, 31);
  }
}

// `w` holds the last 16 words of the schedule, and the working variables rotate through `v`.
SHARDWELL_WIDE inline void Compress(const Constants& constants, Words* w, Words* state) {
  Words v[8];
  std::copy_n(state, 8, v);
#pragma GCC unroll 64
  for (size_t t = 0; t < 64; ++t) {
    if (t >= 16) {
      const Words x = w[(t + 1) % 16];
      const Words y = w[(t + 14) % 16];
      w[t % 16] += (Rotate(x, 7) ^ Rotate(x, 18) ^ x >> 3) + w[(t + 9) % 16] +
                   (Rotate(y, 17) ^ Rotate(y, 19) ^ y >> 10);
    }
    const Words a = v[(64 - t) % 8];
    const Words b = v[(65 - t) % 8];
    const Words c = v[(66 - t) % 8];
    const Words e = v[(68 - t) % 8];
    Words& h = v[(71 - t) % 8];
    h += (Rotate(e, 6) ^ Rotate(e, 11) ^ Rotate(e, 25)) +
         ((e & v[(69 - t) % 8]) ^ (~e & v[(70 - t) % 8])) + (constants.round[t] + w[t % 16]);
    v[(67 - t) % 8] += h;
    h += (Rotate(a, 2) ^ Rotate(a, 13) ^ Rotate(a, 22)) + ((a & b) | (c & (a | b)));
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < 8; ++i) state[i] += v[i];
}

// `size` is whole chunks. Lanes that are left over hash the last part again.
SHARDWELL_WIDE void HashLanes(const std::byte* first, size_t size, std::span<Digest> digests) {
  static const Constants kConstants;
  const std::byte* parts[kLanes];
  for (size_t i = 0; i < kLanes; ++i) parts[i] = first + std::min(i, digests.size() - 1) * size;
  Words state[8];
  for (size_t i = 0; i < 8; ++i) state[i] = Words{} + kConstants.initial[i];
  for (size_t at = 0; at <= size; at += kChunkBytes) {
    Words w[16];
    if (at < size) {
      Load(parts, at, w);
    } else {
      std::fill_n(w, 16, Words{});
      w[0] += uint32_t{1} << 31;
      w[14] += static_cast<uint32_t>(size >> 29);
      w[15] += static_cast<uint32_t>(size << 3);
    }
    Compress(kConstants, w, state);
  }
  for (size_t lane = 0; lane < digests.size(); ++lane) {
    for (size_t i = 0; i < 8; ++i) {
      const uint32_t word = __builtin_bswap32(state[i][lane]);
      std::memcpy(&digests[lane][4 * i], &word, sizeof(word));
    }
  }
}

// Returns how many of the first parts it hashed.
size_t HashWide(const std::byte* first, size_t size, std::span<Digest> digests) {
  if (size % kChunkBytes != 0 || !__builtin_cpu_supports("avx512bw")) return 0;
  size_t done = 0;
  while (digests.size() - done >= kLeastLanes) {
    const size_t count = std::min(kLanes, digests.size() - done);
    HashLanes(first + done * size, size, digests.subspan(done, count));
    done += count;
  }
  return done;
}
#else
size_t HashWide(const std::byte* /*first*/, size_t /*size*/, std::span<Digest> /*digests*/) {
  return 0;
}
#endif

}  // namespace

std::vector<Digest> Sha256Each(std::span<const std::byte> bytes, size_t count) {
  std::vector<Digest> digests(count);
  const size_t size = bytes.size() / std::max<size_t>(count, 1);
  for (size_t i = HashWide(bytes.data(), size, digests); i < count; ++i) {
    digests[i] = Sha256().Update(bytes.data() + i * size, size).Finish();
  }
  return digests;
}

}  // namespace shardwell
