// Times n-gram drafting at contexts of 1k and 32k tokens, and prints the nanoseconds for each
// token.
#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "worker/speculation/ngram_index.h"

namespace shardwell {
namespace {

constexpr int kSequences = 64;
constexpr int kSteps = 256;
constexpr int kDrafts = 4;

// Returns at least `length` tokens. Their frequencies follow Zipf's law, as a language's do, and
// short phrases are repeated.
std::vector<TokenId> MakeText(int length, std::mt19937& random) {
  constexpr double kVocab = 50000;
  std::vector<TokenId> text;
  while (text.size() < length) {
    const double draw = std::uniform_real_distribution<>()(random);
    text.push_back(static_cast<TokenId>(std::pow(kVocab, draw)));
    if (random() % 16 != 0) continue;
    const size_t start = random() % text.size();
    for (size_t i = start; i < start + 6; ++i) text.push_back(text[i]);
  }
  return text;
}

struct Times {
  double prompt = 0;  // The nanoseconds to index one token of a prompt.
  double draft = 0;   // The nanoseconds to index one new token, and draft after it.
};

// Stands in for a forward pass on a CPU, which evicts everything else from the CPU's caches.
void EvictCaches() {
  static std::vector<char> weights(size_t{128} << 20);
  for (size_t at = 0; at < weights.size(); at += 64) *static_cast<volatile char*>(&weights[at]) = 1;
}

// Drafts for the sequences in turn, as a batch does. With `evicts`, each step starts with cold
// caches.
Times Measure(int context, bool evicts, std::mt19937& random) {
  std::vector<std::vector<TokenId>> texts(kSequences);
  for (std::vector<TokenId>& text : texts) text = MakeText(context + kSteps, random);
  std::vector<NgramIndex> indexes(kSequences, NgramIndex(2, 5));
  const auto nanoseconds_each = [&](int length) {
    if (evicts) EvictCaches();
    const absl::Time start = absl::Now();
    for (int i = 0; i < kSequences; ++i)
      indexes[i].Continuation(std::span(texts[i]).first(length), kDrafts);
    return absl::ToDoubleNanoseconds(absl::Now() - start) / kSequences;
  };
  Times times{.prompt = nanoseconds_each(context) / context};
  for (int step = 1; step <= kSteps; ++step)
    times.draft += nanoseconds_each(context + step) / kSteps;
  return times;
}

}  // namespace
}  // namespace shardwell

int main() {
  constexpr int kRounds = 5;
  std::mt19937 random(std::random_device{}());
  for (const bool evicts : {true, false}) {
    for (const int context : {1024, 32768}) {
      std::vector<shardwell::Times> rounds(kRounds);
      for (shardwell::Times& round : rounds) round = shardwell::Measure(context, evicts, random);
      std::ranges::sort(rounds, {}, &shardwell::Times::draft);
      const shardwell::Times& median = rounds[kRounds / 2];
      absl::PrintF("%s, context %5d: %.0f ns for each new token, %.0f for each of the prompt's\n",
                   evicts ? "between passes" : "back to back", context, median.draft,
                   median.prompt);
    }
  }
}
