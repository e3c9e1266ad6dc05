// SHA-256 as FIPS 180-4 defines it, with one message in each 32-bit lane of a 512-bit vector. The
// one-letter names are the standard's.
#include "base/sha256_each.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace shardwell {
namespace {

#ifdef __x86_64__
#define SHARDWELL_AVX512 __attribute__((target("avx512f,avx512bw")))

constexpr size_t kLanes = 16;
constexpr size_t kMinLanes = 7;     // OpenSSL hashes fewer parts than this sooner.
constexpr size_t kBlockBytes = 64;  // The size of a block of the message.

// This holds one 32-bit word of each part.
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

// The initial hash value and the round constants. They are the first 32 bits of the fractional
// parts of the square roots and the cube roots of the first primes.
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

SHARDWELL_AVX512 inline Words RotateRight(Words x, int bits) {
  return x >> bits | x << (32 - bits);
}

SHARDWELL_AVX512 inline Words SwapBytes(Words x) {
  return (RotateRight(x, 8) & 0xFF00FF00) | (RotateRight(x, 24) & 0x00FF00FF);
}

// Loads the block at `offset` of each part, so that words[i] holds word i of every part. That is a
// transposition of 16 by 16 words, which takes four rounds of interleaving.
SHARDWELL_AVX512 inline void LoadBlocks(const std::byte* const* parts, size_t offset,
                                        Words* words) {
  Words other[kLanes];
#pragma GCC unroll 16
  for (size_t lane = 0; lane < kLanes; ++lane) {
    std::memcpy(&words[lane], parts[lane] + offset, kBlockBytes);
    __builtin_prefetch(parts[lane] + offset + 4 * kBlockBytes);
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

// Adds the block in `w` to `state`. As the rounds go on, `w` holds the last 16 words of the message
// schedule. The working variables are not moved after a round; their places in `v` shift by one.
SHARDWELL_AVX512 inline void Compress(const Constants& constants, Words* w, Words* state) {
  Words v[8];
  std::copy_n(state, 8, v);
#pragma GCC unroll 64
  for (size_t t = 0; t < 64; ++t) {
    if (t >= 16) {
      const Words x = w[(t + 1) % 16];
      const Words y = w[(t + 14) % 16];
      w[t % 16] += (RotateRight(x, 7) ^ RotateRight(x, 18) ^ x >> 3) + w[(t + 9) % 16] +
                   (RotateRight(y, 17) ^ RotateRight(y, 19) ^ y >> 10);
    }
    const Words a = v[(64 - t) % 8];
    const Words b = v[(65 - t) % 8];
    const Words c = v[(66 - t) % 8];
    const Words e = v[(68 - t) % 8];
    Words& h = v[(71 - t) % 8];
    h += (RotateRight(e, 6) ^ RotateRight(e, 11) ^ RotateRight(e, 25)) +
         ((e & v[(69 - t) % 8]) ^ (~e & v[(70 - t) % 8])) + (constants.round[t] + w[t % 16]);
    v[(67 - t) % 8] += h;
    h += (RotateRight(a, 2) ^ RotateRight(a, 13) ^ RotateRight(a, 22)) + ((a & b) | (c & (a | b)));
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < 8; ++i) state[i] += v[i];
}

// Hashes up to 16 consecutive parts of `size` bytes, which must be a whole number of blocks. Lanes
// that are left over hash the last part again.
SHARDWELL_AVX512 void HashOneVector(const std::byte* first, size_t size,
                                    std::span<Digest> digests) {
  static const Constants kConstants;
  const std::byte* parts[kLanes];
  for (size_t i = 0; i < kLanes; ++i) parts[i] = first + std::min(i, digests.size() - 1) * size;
  Words state[8];
  for (size_t i = 0; i < 8; ++i) state[i] = Words{} + kConstants.initial[i];
  for (size_t offset = 0; offset <= size; offset += kBlockBytes) {
    Words w[16];
    if (offset < size) {
      LoadBlocks(parts, offset, w);
    } else {
      // The padding is a block of its own: a one bit, zeros, and the message's length in bits.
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

// Hashes as many of the first parts as it can in vectors, and returns their number.
size_t HashInLanes(const std::byte* first, size_t size, std::span<Digest> digests) {
  if (size % kBlockBytes != 0 || !__builtin_cpu_supports("avx512bw")) return 0;
  size_t done = 0;
  while (digests.size() - done >= kMinLanes) {
    const size_t count = std::min(kLanes, digests.size() - done);
    HashOneVector(first + done * size, size, digests.subspan(done, count));
    done += count;
  }
  return done;
}
#else
size_t HashInLanes(const std::byte* /*first*/, size_t /*size*/, std::span<Digest> /*digests*/) {
  return 0;
}
#endif

}  // namespace

std::vector<Digest> Sha256Each(std::span<const std::byte> bytes, size_t count) {
  std::vector<Digest> digests(count);
  const size_t size = bytes.size() / std::max<size_t>(count, 1);
  for (size_t i = HashInLanes(bytes.data(), size, digests); i < count; ++i) {
    digests[i] = Sha256().Update(bytes.data() + i * size, size).Finish();
  }
  return digests;
}

}  // namespace shardwell
