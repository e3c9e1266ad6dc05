// Identifies the source that this program was built from.
#ifndef SHARDWELL_BASE_COMMIT_H_
#define SHARDWELL_BASE_COMMIT_H_

namespace shardwell {

// Returns what tools/commit printed when this program was built.
const char* Commit();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_COMMIT_H_
