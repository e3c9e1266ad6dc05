// The phases that a request passes through, for the metrics and the traces.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_PHASE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_PHASE_H_

#include <cstdint>
#include <functional>
#include <optional>

namespace shardwell {

// A request is in one phase at a time, and may come back to any of them. It begins in kQueued.
enum class Phase : uint8_t {
  kQueued,   // It waits for a group, a slot or pages, as it also does after a preemption.
  kRestore,  // Its prefix is being loaded from a host tier or the store.
  kPrefill,  // It has a slot, and has had no token since it got that.
  // A prefill group has computed its prompt, and the group that decodes has yet to start it.
  kHandOff,
  kDecode,
  kRecovery,  // The epoch of its group has ended, and it has had no token since.
};

// Is told each time that the choices of one prompt enter another phase, with the index of the group
// that has them, if one does. It follows the first choice that is still open. The last phase lasts
// until the last output. It is called under the engine's lock, and must not call the engine.
using PhaseListener = std::function<void(Phase, std::optional<int> group)>;

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_PHASE_H_
