#include "coordinator/simulator/trainer.h"

#include <string>

#include "absl/strings/match.h"
#include "base/testing/testing.h"

namespace shardwell {

void Trainer::Vary(SequenceSpec& spec) {
  constexpr int kAdapters = 5;
  if (Below(3) > 0) SetFakeAdapter(spec, std::to_string(Below(kAdapters)));
  if (Below(6) == 0) SetPooling(spec, Below(2) == 0 ? rank::LAST_TOKEN : rank::MEAN);
}

void Trainer::Act() {
  if (busy_) return;
  const int choice = Below(6);
  if (sim_.cluster().reloader().holds_seats()) return choice < 3 ? Update() : WakeUp();
  if (choice < 4) return Update();
  if (choice == 4) return Sleep();
  if (sim_.cluster().ResetPrefixCache().ok()) ++totals_.resets;
}

bool Trainer::Settle() {
  if (!busy_ && sim_.cluster().reloader().holds_seats()) WakeUp();
  return !busy_ && !sim_.cluster().reloader().holds_seats();
}

// A cluster that is asleep loads nothing, so it gets no weights that only a load would find bad.
void Trainer::Update() {
  const bool asleep = sim_.cluster().reloader().holds_seats();
  const FakeCheckpoint checkpoint{.weights = ++last_version_,
                                  .fails_check = Below(5) == 0,
                                  .fails_load = !asleep && Below(5) == 0};
  const std::string version = std::to_string(checkpoint.weights);
  sim_.world().checkpoints[version] = checkpoint;
  busy_ = true;
  sim_.cluster().UpdateWeights(
      {.model = version, .version = version}, [=, this](const absl::Status& status) {
        busy_ = false;
        // A garbled message may claim that the old files have changed, and leave no way back. The
        // trainer must then mend its checkpoint.
        const bool keeps_new = status.ok() || absl::StrContains(status.message(), "keep trying");
        if (keeps_new) sim_.world().checkpoints[version].fails_load = false;
        EXPECT_EQ(sim_.cluster().reloader().version() == version, keeps_new) << status;
        EXPECT_FALSE(status.ok() && (checkpoint.fails_check || checkpoint.fails_load));
        totals_.updates += status.ok() ? 1 : 0;
        totals_.updates_while_asleep += status.ok() && asleep ? 1 : 0;
        totals_.refused_updates += absl::IsInvalidArgument(status) ? 1 : 0;
        totals_.updates_gone_back += absl::StrContains(status.message(), "did not load") ? 1 : 0;
      });
}

void Trainer::Sleep() {
  busy_ = true;
  sim_.cluster().Sleep([this](const absl::Status& status) {
    busy_ = false;
    if (!status.ok()) return;
    ++totals_.sleeps;
    for (const SimulatedProcess& process : sim_.processes()) {
      if (!process.id) continue;
      for (const auto& [id, member] : sim_.cluster().roster()) {
        const bool answers = id == *process.id && member.prepared && !member.dismissed_at;
        EXPECT_FALSE(answers && !process.corrupts_messages && process.worker.holds_slice());
      }
    }
  });
}

void Trainer::WakeUp() {
  busy_ = true;
  sim_.cluster().WakeUp([this](const absl::Status& /*status*/) { busy_ = false; });
}

}  // namespace shardwell
