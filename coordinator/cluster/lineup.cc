#include "coordinator/cluster/lineup.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/units.h"

namespace shardwell {
namespace {

// Returns the memory that a CPU rank's weights and pools take, as it has reported them.
double HostBytesOf(const Member& member) {
  if (!member.loaded || member.prepared->accelerated()) return 0;
  auto bytes = static_cast<double>(member.loaded->weight_bytes());
  for (const rank::Pool& pool : member.loaded->pools()) {
    bytes += pool.pages() * static_cast<double>(pool.page_bytes());
  }
  return std::max(bytes, 0.0);
}

// Returns the first `size` workers that are of one kind and on one host, or none.
Members FirstOnOneHost(const Members& workers, size_t size) {
  std::map<std::pair<std::string, std::string>, Members> alike;
  for (Member* worker : workers) {
    Members& found = alike[{worker->Kind(), worker->host()}];
    found.push_back(worker);
    if (found.size() == size) return found;
  }
  return {};
}

// Returns `size` workers of one kind from the hosts that have the most, or none. The order of
// `workers` breaks ties.
Members OnFewestHosts(const Members& workers, size_t size) {
  std::map<std::string, Members> by_kind;
  for (Member* worker : workers) by_kind[worker->Kind()].push_back(worker);
  const auto has_enough = [&](const Member* m) { return by_kind[m->Kind()].size() >= size; };
  const auto first = std::ranges::find_if(workers, has_enough);
  if (first == workers.end()) return {};
  Members& alike = by_kind[(*first)->Kind()];
  // The hosts are ordered by their number of workers, negated, and then by their first worker.
  std::map<std::string, std::pair<int, size_t>> order;
  for (const Member* worker : alike) {
    --order.try_emplace(worker->host(), 0, order.size()).first->second.first;
  }
  std::ranges::stable_sort(alike, {}, [&](const Member* m) { return order[m->host()]; });
  alike.resize(size);
  return std::move(alike);
}

}  // namespace

bool PreloadNewcomers(Group& group, const Lineup& lineup) {
  if (group.epoch() == nullptr || !lineup.may_preload) return true;
  bool loaded = true;
  for (int rank = 0; rank < lineup.size(); ++rank) {
    Member& member = *lineup.ranks[rank];
    if (member.group != nullptr) continue;
    group.Preload(member, {rank, lineup.size()});
    loaded &= member.loaded.has_value();
  }
  return loaded;
}

Candidates::Candidates(Members workers, const Roster& roster, Rules rules)
    : workers_(std::move(workers)), rules_(std::move(rules)) {
  const std::set<const Member*> is_candidate(workers_.begin(), workers_.end());
  for (const auto& [id, member] : roster) {
    if (member.group == nullptr || member.prepared->accelerated()) continue;
    double bytes = HostBytesOf(member);
    if (!member.loaded && rules_.forecast != nullptr) {
      const auto forecast = rules_.forecast->For(member, {member.size, rules_.groups});
      bytes = static_cast<double>(forecast.value_or(RankForecast{}).bytes);
    }
    present_bytes_[member.host()] += bytes;
    if (!is_candidate.contains(&member) && !member.serves_until) {
      others_bytes_[member.host()] += bytes;
    }
  }
}

// Returns the forecast for one more rank on `worker`, and adds it to `taken`.
absl::StatusOr<RankForecast> Candidates::Fit(const Member& worker, int size,
                                             HostBytes& taken) const {
  if (rules_.forecast == nullptr) return RankForecast{};
  ASSIGN_OR_RETURN(const RankForecast rank, rules_.forecast->For(worker, {size, rules_.groups}));
  if (worker.prepared->accelerated() || rank.bytes == 0) return rank;
  double& bytes = taken[worker.host()];
  const int64_t memory = std::max<int64_t>(worker.prepared->host_memory_bytes(), 0);
  if (bytes > static_cast<double>(memory - rank.bytes)) {
    const double others = std::min(bytes, static_cast<double>(memory));
    return absl::ResourceExhaustedError(absl::StrCat(
        "at size ", size, " a rank takes ", FormatBytes(rank.bytes), " with its KV pool, and ",
        worker.host(), " has ", FormatBytes(memory), ", of which other ranks would take ",
        FormatBytes(static_cast<uint64_t>(others)), "; see --kv-cache-memory-bytes"));
  }
  bytes += static_cast<double>(rank.bytes);
  return rank;
}

absl::StatusOr<Lineup> Candidates::Choose(int size) const {
  absl::Status shortage;
  Members usable;
  HostBytes taken = others_bytes_;
  for (Member* worker : workers_) {
    const absl::Status fits = Fit(*worker, size, taken).status();
    if (fits.ok()) usable.push_back(worker);
    shortage.Update(fits);
  }
  Members chosen = FirstOnOneHost(usable, size);
  if (!chosen.empty()) return MakeLineup(chosen);
  if (!shortage.ok() && usable.size() < size) return shortage;
  const bool could_span = !OnFewestHosts(usable, size).empty();
  std::erase_if(usable, [this](const Member* worker) { return !rules_.may_span(*worker); });
  chosen = OnFewestHosts(usable, size);
  if (!chosen.empty()) return MakeLineup(chosen);
  RETURN_IF_ERROR(shortage);
  return absl::FailedPreconditionError(absl::StrCat(
      "of the ", workers_.size(), " workers that are left, no ", size,
      could_span ? " are on one host, and they may not span hosts (see --single-host-groups and "
                   "--allow-remote-spares)"
                 : " have the same kind of device, the same build and the same --placement-group"));
}

absl::StatusOr<Lineup> Candidates::ChooseLargest(int least, int most) const {
  for (int size = std::min(most, static_cast<int>(workers_.size())); size > least; --size) {
    if (absl::StatusOr<Lineup> lineup = Choose(size); lineup.ok()) return lineup;
  }
  return Choose(least);
}

Lineup Candidates::MakeLineup(const Members& chosen) const {
  const auto size = static_cast<int>(chosen.size());
  Lineup lineup{.ranks = ArrangeByRank(chosen, size)};
  HostBytes alone;
  HostBytes beside_present = present_bytes_;
  for (const Member* worker : chosen) {
    const RankForecast rank = Fit(*worker, size, alone).value_or(RankForecast{});
    lineup.pool_tokens = std::min(lineup.pool_tokens, rank.pool_tokens);
    if (worker->group == nullptr && !Fit(*worker, size, beside_present).ok()) {
      lineup.may_preload = false;
    }
  }
  return lineup;
}

void Candidates::Reserve(const Lineup& lineup) {
  const std::set<const Member*> reserved(lineup.ranks.begin(), lineup.ranks.end());
  std::erase_if(workers_, [&](const Member* worker) { return reserved.contains(worker); });
  for (const Member* worker : lineup.ranks)
    Fit(*worker, lineup.size(), others_bytes_).IgnoreError();
}

}  // namespace shardwell
