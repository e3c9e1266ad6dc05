// Times n-gram drafting at contexts of 1k and 32k tokens, and prints nanoseconds a token.
#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "worker/ngram_drafter.h"

namespace shardwell {
namespace {

constexpr int kSequences = 64;
constexpr int kSteps = 256;
constexpr int kDrafts = 4;

// Token frequencies follow Zipf's law, as a language's do, and short phrases are repeated.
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
  double prompt = 0;  // To index one token of a prompt.
  double draft = 0;   // To index one new token, and draft after it.
};

// The sequences take turns, as they do in a batch.
Times Measure(int context, std::mt19937& random) {
  std::vector<std::vector<TokenId>> texts(kSequences);
  for (std::vector<TokenId>& text : texts) text = MakeText(context + kSteps, random);
  std::vector<NgramDrafter> drafters(kSequences, NgramDrafter(2, 5));
  const auto draft_all = [&](int length) {
    for (int i = 0; i < kSequences; ++i) drafters[i](std::span(texts[i]).first(length), kDrafts);
  };
  const absl::Time start = absl::Now();
  draft_all(context);
  const absl::Time indexed = absl::Now();
  for (int step = 1; step <= kSteps; ++step) draft_all(context + step);
  return {absl::ToDoubleNanoseconds(indexed - start) / kSequences / context,
          absl::ToDoubleNanoseconds(absl::Now() - indexed) / kSequences / kSteps};
}

}  // namespace
}  // namespace shardwell

int main() {
  constexpr int kRounds = 9;
  std::mt19937 random(std::random_device{}());
  for (const int context : {1024, 32768}) {
    std::vector<shardwell::Times> rounds(kRounds);
    for (shardwell::Times& round : rounds) round = shardwell::Measure(context, random);
    std::ranges::sort(rounds, {}, &shardwell::Times::draft);
    absl::PrintF("context %5d: %.0f ns for each new token, and %.0f ns for each of the prompt's\n",
                 context, rounds[kRounds / 2].draft, rounds[kRounds / 2].prompt);
  }
}
