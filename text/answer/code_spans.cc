// Pairs the runs of backticks and tildes in a text.
#include "text/answer/code_spans.h"

namespace shardwell {
namespace {

constexpr size_t kMinFenceLength = 3;

}  // namespace

CodeSpans::Run CodeSpans::OpeningAfterRun() const {
  if (opening_.length == 0) {
    const bool opens = run_.byte == '`' || (run_.byte == '~' && run_.length >= kMinFenceLength);
    return opens ? run_ : Run();
  }
  const bool closes = (run_.byte == opening_.byte && run_.length >= opening_.length) ||
                      (run_.byte == '\n' && opening_.length < kMinFenceLength);
  return closes ? Run() : opening_;
}

void CodeSpans::Add(char byte) {
  if (byte != run_.byte) {
    opening_ = OpeningAfterRun();
    run_ = {.byte = byte};
  }
  ++run_.length;
}

}  // namespace shardwell
