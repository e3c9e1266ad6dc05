// Divides the rows of a view among the threads of a pool.
#ifndef SHARDWELL_KERNELS_CPU_FOR_EACH_ROW_H_
#define SHARDWELL_KERNELS_CPU_FOR_EACH_ROW_H_

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/views.h"

namespace shardwell::cpu {

// Calls `body` for each row of `view`, in tasks that are large enough to be worth giving to a
// thread.
inline void ForEachRow(ThreadPool& threads, View view, absl::FunctionRef<void(int row)> body) {
  constexpr int kTaskFloats = 4096;
  const int task_rows = CeilDiv(kTaskFloats, view.cols);
  threads.Run(CeilDiv(view.rows, task_rows), [&](int task, int /*thread*/) {
    for (int t = task * task_rows; t < std::min(view.rows, (task + 1) * task_rows); ++t) body(t);
  });
}

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_FOR_EACH_ROW_H_
