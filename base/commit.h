#ifndef SHARDWELL_BASE_COMMIT_H_
#define SHARDWELL_BASE_COMMIT_H_

namespace shardwell {

// What tools/commit printed when this program was built.
const char* Commit();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_COMMIT_H_
