#include "worker/step/state_runs.h"

namespace shardwell {

StateRun MakeStateRun(const StateAdvance& advance, const rank::Row& row) {
  const Range positions = advance.positions;
  const int repeated = advance.repeats_token ? 1 : 0;
  const int kept_rows = repeated + positions.size();
  StateRun run{.rows = {advance.first_row, advance.first_row + kept_rows + advance.drafts},
               .page = advance.page,
               .from_zero = positions.begin == 0,
               .repeats_token = advance.repeats_token};
  for (const rank::Snapshot& snapshot : row.snapshots()) {
    if (snapshot.position() <= positions.begin || snapshot.position() > positions.end) continue;
    run.writes[run.write_count++] = {repeated + snapshot.position() - positions.begin,
                                     snapshot.page()};
  }
  run.writes[run.write_count++] = {kept_rows, advance.page};
  return run;
}

}  // namespace shardwell
