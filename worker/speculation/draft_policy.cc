#include "worker/speculation/draft_policy.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace shardwell {
namespace {

// A step's counts fade by this factor with each later step, so about the last 30 steps matter.
constexpr double kDecay = 0.97;
// The acceptance rate that is assumed without evidence. It weighs as much as one draft.
constexpr double kPrior = 0.6;
// What a drafter's pass takes beyond its products: small operations, sampling, and a wait for a
// GPU.
constexpr double kPassOverhead = 0.02;
// The model of costs is rough, so drafts must promise at least this speedup.
constexpr double kMinSpeedup = 1.04;

// Returns the time of reading memory and doing arithmetic, which overlap, but not wholly. Like
// Power, it avoids those of the C library's functions whose last bit differs between hosts.
double Overlapped(double reading, double arithmetic) {
  return std::sqrt(reading * reading + arithmetic * arithmetic);
}

double Power(double base, int exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 != 0) power *= base;
    base *= base;
  }
  return power;
}

// One draft that the step could include, and the chance that it would be accepted.
struct Candidate {
  double chance;
  size_t offer;
};

// Returns all possible drafts, the likeliest first. So each comes after the drafts that it follows.
std::vector<Candidate> CandidatesOf(std::span<const DraftOffer> offers) {
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < offers.size(); ++i) {
    double chance = 1;
    for (int depth = 0; depth < offers[i].limit; ++depth) {
      chance *= offers[i].acceptance->Chance(depth);
      candidates.push_back({chance, i});
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::chance);
  return candidates;
}

}  // namespace

void Acceptance::Record(int drafted, int accepted) {
  // The drafts after the first wrong one were not put to the test.
  const int tried = std::min(drafted, accepted + 1);
  const auto add = [](Tally& tally, int more_tried, int more_accepted) {
    tally = {tally.tried * kDecay + more_tried, tally.accepted * kDecay + more_accepted};
  };
  add(first_drafts_, std::min(tried, 1), std::min(accepted, 1));
  add(later_drafts_, std::max(tried - 1, 0), std::max(accepted - 1, 0));
}

// The rate of first drafts is the prior for later ones.
double Acceptance::Chance(int depth) const {
  const double first = (first_drafts_.accepted + kPrior) / (first_drafts_.tried + 1);
  return depth == 0 ? first : (later_drafts_.accepted + first) / (later_drafts_.tried + 1);
}

DraftPolicy::DraftPolicy(const Options& options)
    : balanced_rows_(options.balanced_rows),
      routing_(options.routing),
      expert_weights_(options.token.expert_weights / options.token.weights),
      draft_weights_(options.draft.weights / options.token.weights),
      context_reads_(options.token.context_reads / options.token.weights),
      context_products_(options.token.context_products / options.token.weights) {}

double DraftPolicy::PassTime(double rows, double contexts, double attended) const {
  double reading = 1 + context_reads_ * contexts;
  if (expert_weights_ > 0) {
    // More rows choose more distinct experts, and each of those is read once.
    const double chosen_by_one = 1.0 * routing_.per_token / routing_.experts;
    const double chosen_by_any = 1 - Power(1 - chosen_by_one, static_cast<int>(rows));
    reading += expert_weights_ * (chosen_by_any / chosen_by_one - 1);
  }
  return Overlapped(reading, (rows + context_products_ * attended) / balanced_rows_);
}

double DraftPolicy::DraftPassTime(int sequences) const {
  if (draft_weights_ == 0 || sequences == 0) return 0;
  return kPassOverhead + draft_weights_ * Overlapped(1, sequences / balanced_rows_);
}

// Adds the candidates one by one, and keeps as many as gave the best rate.
std::vector<int> DraftPolicy::Choose(std::span<const DraftOffer> offers) const {
  double rows = 0;
  double contexts = 0;
  double attended = 0;
  for (const DraftOffer& offer : offers) {
    rows += offer.tokens;
    contexts += offer.context;
    attended += 1.0 * offer.tokens * offer.context;
  }
  const std::vector<Candidate> candidates = CandidatesOf(offers);
  std::vector<int> lengths(offers.size());
  std::vector<int> drafts_at_depth(candidates.size());
  double expected_tokens = rows;
  double drafting_time = 0;
  double best_rate = kMinSpeedup * expected_tokens / PassTime(rows, contexts, attended);
  size_t best_count = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const auto [chance, offer] = candidates[i];
    const int depth = lengths[offer]++;
    const int sequences = ++drafts_at_depth[depth];
    drafting_time += DraftPassTime(sequences) - DraftPassTime(sequences - 1);
    expected_tokens += chance;
    rows += 1;
    attended += offers[offer].context;
    const double rate = expected_tokens / (drafting_time + PassTime(rows, contexts, attended));
    if (rate > best_rate) {
      best_rate = rate;
      best_count = i + 1;
    }
  }
  for (size_t i = best_count; i < candidates.size(); ++i) --lengths[candidates[i].offer];
  return lengths;
}

}  // namespace shardwell
