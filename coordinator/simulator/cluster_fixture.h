// The fixture of the tests that check the cluster's rules one at a time, in the simulator.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_CLUSTER_FIXTURE_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_CLUSTER_FIXTURE_H_

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/testing/testing.h"
#include "coordinator/simulator/simulator.h"

namespace shardwell {

class ClusterTest : public testing::Test {
 protected:
  // Starts a worker for each letter of `hosts`, on the host of that name and `gap` apart, and lets
  // them form groups.
  void StartCluster(const Simulator::Options& options, std::string_view hosts,
                    const char* device = "cpu", absl::Duration gap = absl::Milliseconds(10)) {
    sim_.emplace(options, 0);
    for (const char host : hosts) {
      sim_->Start({.name = {host}, .device = device});
      sim_->RunFor(gap);
    }
    sim_->RunFor(absl::Seconds(3));
  }

  SimulatedStream& Submit(int prompt = 200, int output = 100, uint64_t seed = 0, int priority = 0) {
    SequenceSpec spec{
        .tokens = sim_->RandomPrompt(prompt), .max_length = prompt + output, .priority = priority};
    spec.sampling.set_seed(seed);
    return *sim_->Submit(spec)[0];
  }

  SimulatedStream& SubmitAndAwaitToken(int output = 100) {
    SimulatedStream& stream = Submit(200, output);
    EXPECT_TRUE(sim_->RunUntil([&] { return !stream.tokens.empty(); }));
    return stream;
  }

  // Waits for the stream to end, and expects exactly the tokens of an undisturbed run.
  void ExpectExactCompletion(const SimulatedStream& stream) {
    ASSERT_TRUE(sim_->RunUntil([&] { return stream.end.has_value(); }));
    EXPECT_OK(*stream.end);
    EXPECT_EQ(stream.tokens, ExpectedOutput(stream.spec));
  }

  // Returns a string for each ready group, with a letter for the host of each rank.
  std::vector<std::string> Hosts() {
    std::vector<std::string> groups;
    for (const v1::ServerStatus status = Status(); const v1::GroupStatus& group : status.groups()) {
      if (group.state() != "ready") continue;
      groups.emplace_back();
      for (const v1::WorkerStatus& rank : group.ranks()) groups.back() += rank.host();
    }
    return groups;
  }

  // Starts a worker on each of `hosts`, and lets them form groups.
  void StartCluster(const Simulator::Options& options, const std::vector<FakeHost>& hosts) {
    sim_.emplace(options, 0);
    for (const FakeHost& host : hosts) sim_->Start(host);
    sim_->RunFor(absl::Seconds(3));
  }

  // Returns the size of each group, or 0 for one that is not ready.
  std::vector<int> ReadySizes() {
    std::vector<int> sizes;
    for (const v1::ServerStatus status = Status(); const v1::GroupStatus& group : status.groups()) {
      sizes.push_back(group.state() == "ready" ? group.size() : 0);
    }
    return sizes;
  }

  void AwaitSizes(const std::vector<int>& sizes) {
    ASSERT_TRUE(sim_->RunUntil([&] { return ReadySizes() == sizes && !Status().resizing(); }))
        << Status().DebugString();
  }

  int AliveWorkers() {
    return static_cast<int>(std::ranges::count(sim_->processes(), true, &SimulatedProcess::alive));
  }

  v1::ServerStatus Status() { return sim_->Status(); }
  SimulatedProcess& Rank(int rank, int group = 0) { return *sim_->Holder(group, rank); }
  absl::Time Now() { return sim_->world().clock.now; }

  std::optional<Simulator> sim_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_CLUSTER_FIXTURE_H_
