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

// Jinja, as transformers runs it for chat templates: sandboxed, so that it changes nothing that it
// is given, and within the limits of budget.h. Errors give the line. Cheap to copy, and
// thread-safe.
class Template {
 public:
  static absl::StatusOr<Template> Parse(std::string_view source);

  // The keys of `variables` must be text.
  absl::StatusOr<std::string> Render(const Pairs& variables) const;

 private:
  std::shared_ptr<const Node> body_;
};

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_TEMPLATE_H_
