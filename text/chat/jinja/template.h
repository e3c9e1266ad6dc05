// The entry point of the Jinja interpreter, which reports errors as statuses.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_TEMPLATE_H_
#define SHARDWELL_TEXT_CHAT_JINJA_TEMPLATE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

struct Node;

inline constexpr size_t kMaxTemplateBytes = 1 << 20;

// A parsed template that runs as transformers runs chat templates. It is sandboxed, so it cannot
// modify its variables, and it is held to the limits in budget.h. Errors give the template's line.
// It is cheap to copy, and thread-safe.
class Template {
 public:
  // Parses `source`, or fails if it is too large, not UTF-8, or has a syntax error.
  static absl::StatusOr<Template> Parse(std::string_view source);

  // Returns the template's output. The keys of `variables` must be strings.
  absl::StatusOr<std::string> Render(const Pairs& variables) const;

 private:
  std::shared_ptr<const Node> body_;
};

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_TEMPLATE_H_
