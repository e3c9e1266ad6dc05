// Calls the parser and the renderer, and turns their exceptions into statuses.
#include "text/chat/jinja/template.h"

#include "base/status.h"
#include "base/utf8.h"
#include "text/chat/jinja/renderer.h"
#include "text/chat/jinja/syntax.h"

namespace shardwell::jinja {
namespace {

absl::Status StatusOf(const Error& error) {
  constexpr size_t kMaxMessageBytes = 1024;
  return Invalid("line ", error.line, ": ",
                 ToValidUtf8(std::string_view(error.what()).substr(0, kMaxMessageBytes)));
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (source.size() > kMaxTemplateBytes)
    return Invalid("it is larger than ", kMaxTemplateBytes, " bytes");
  if (!IsValidUtf8(source)) return Invalid("it is not valid UTF-8");
  try {
    Template parsed;
    parsed.body_ = std::make_shared<const Node>(jinja::Parse(source));
    return parsed;
  } catch (const Error& error) {
    return StatusOf(error);
  }
}

absl::StatusOr<std::string> Template::Render(const Pairs& variables) const {
  try {
    return jinja::Render(*body_, variables);
  } catch (const Error& error) {
    return StatusOf(error);
  }
}

}  // namespace shardwell::jinja
