// Reads a tool call. JSON is scanned only for its nesting, so that arguments can be streamed before
// they are complete.
#include "text/answer/call_reader.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "base/json.h"
#include "text/answer/tagged_call.h"

namespace shardwell {
namespace {

using Syntax = ToolFormat::Syntax;
using Progress = CallReader::Progress;

// Returns the value of a JSON string literal, or nullopt if `json` is anything else.
std::optional<std::string> ParseJsonString(std::string_view json) {
  const absl::StatusOr<Json> value = ParseJson(json, {.strict = true});
  return value.ok() && value->is_string() ? std::optional(std::string(value->get_string()))
                                          : std::nullopt;
}

bool IsArgumentsKey(const std::optional<std::string>& key) {
  return key == "arguments" || key == "parameters";
}

}  // namespace

Progress CallReader::Add(char byte) {
  const ToolFormat& format = *rules_->format.tools;
  if (form_ == Form::kUnknown) {
    const bool is_json = format.syntax == Syntax::kJson || format.syntax == Syntax::kNamedJson;
    if (format.syntax == Syntax::kJson && byte != '{') return Progress::kNotACall;
    if (is_json) {
      form_ = byte == '{' ? Form::kObject : Form::kName;
    } else {
      form_ = Form::kTagged;
    }
  }
  if (form_ == Form::kObject) return AddToObject(byte);
  if (form_ == Form::kName) return AddToName(byte);
  if (form_ == Form::kArguments) {
    TrackJsonNesting(byte);
    arguments_ += byte;
    return depth_ == 0 ? Progress::kDone : Progress::kNeedMore;
  }
  pending_text_ += byte;
  if (!pending_text_.ends_with(format.end)) return Progress::kNeedMore;
  pending_text_.resize(pending_text_.size() - format.end.size());
  return EndTaggedCall();
}

// A tagged call without its end marker does not count, since it may have been cut off between two
// arguments.
Progress CallReader::Finish() { return confirmed_ ? Progress::kDone : Progress::kNotACall; }

void CallReader::TrackJsonNesting(char byte) {
  if (escaped_) {
    escaped_ = false;
    return;
  }
  if (byte == '"') in_string_ = !in_string_;
  if (in_string_) {
    escaped_ = byte == '\\';
  } else if (byte == '{' || byte == '[') {
    ++depth_;
  } else if (byte == '}' || byte == ']') {
    --depth_;
  }
}

Progress CallReader::AddToObject(char byte) {
  const bool at_top_level = depth_ <= 1 && !in_string_;
  TrackJsonNesting(byte);
  if (at_top_level && byte == '{' && depth_ == 2 && IsArgumentsKey(key_) && !has_arguments_) {
    has_arguments_ = true;
    in_arguments_ = true;
  }
  if (in_arguments_) {
    arguments_ += byte;
    in_arguments_ = depth_ > 1;
    confirmed_ = !name_.empty();
  } else if (at_top_level && byte == ':') {
    key_ = ParseJsonString(std::exchange(pending_text_, {}));
    // In a format without a marker, JSON with any other key is content, and should not be held
    // back.
    const bool known = IsArgumentsKey(key_) || key_ == "name" || key_ == "type" || key_ == "id";
    if (!confirmed_ && (!key_ || (!known && rules_->format.tools->begin.empty())))
      return Progress::kNotACall;
  } else if (at_top_level && (byte == ',' || depth_ == 0)) {
    if (!EndMember()) return Progress::kNotACall;
    if (depth_ == 0) return EndObject();
  } else if (!at_top_level || byte != '{' || depth_ > 1) {
    // Every byte but the call's own opening brace belongs to a key or a value.
    pending_text_ += byte;
  }
  return Progress::kNeedMore;
}

bool CallReader::EndMember() {
  const std::optional<std::string> text = ParseJsonString(std::exchange(pending_text_, {}));
  const std::optional<std::string> key = std::exchange(key_, std::nullopt);
  if (key == "name" && !confirmed_) {
    if (!text || !AcceptsName(*text)) return false;
    name_ = *text;
  }
  // Some models write the arguments as a string, as the API does.
  if (IsArgumentsKey(key) && text && !has_arguments_) {
    has_arguments_ = true;
    arguments_ = *text;
  }
  return true;
}

Progress CallReader::EndObject() {
  if (name_.empty()) return Progress::kNotACall;
  if (!has_arguments_) arguments_ = "{}";
  confirmed_ = true;
  return Progress::kDone;
}

Progress CallReader::AddToName(char byte) {
  constexpr size_t kMaxBytes = 512;
  if (byte != '{') {
    pending_text_ += byte;
    return pending_text_.size() < kMaxBytes ? Progress::kNeedMore : Progress::kNotACall;
  }
  name_ = absl::StripAsciiWhitespace(
      std::string_view(pending_text_).substr(0, pending_text_.find('[')));
  if (!AcceptsName(name_)) return Progress::kNotACall;
  confirmed_ = true;
  form_ = Form::kArguments;
  return Add(byte);
}

Progress CallReader::EndTaggedCall() {
  std::optional<WholeCall> call =
      ParseTaggedCall(rules_->format.tools->syntax, pending_text_, rules_->tools);
  if (!call) return Progress::kNotACall;
  name_ = std::move(call->name);
  arguments_ = std::move(call->arguments);
  confirmed_ = true;
  return Progress::kDone;
}

// After a marker any plausible name is accepted, so that the application can tell the model of its
// mistake. Without a marker, only the name of an offered tool tells a call from other JSON.
bool CallReader::AcceptsName(const std::string& name) const {
  if (!rules_->format.tools->begin.empty()) return IsToolName(name);
  return std::ranges::find(rules_->tools, name, &Tool::name) != rules_->tools.end();
}

}  // namespace shardwell
