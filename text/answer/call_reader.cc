#include "text/answer/call_reader.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/json.h"
#include "text/answer/tagged_call.h"

namespace shardwell {
namespace {

using Syntax = ToolFormat::Syntax;
using Progress = CallReader::Progress;

std::optional<std::string> StringIn(std::string_view json) {
  const absl::StatusOr<Json> value = ParseJson(json, {.strict = true});
  return value.ok() && value->is_string() ? std::optional(std::string(value->get_string()))
                                          : std::nullopt;
}

bool NamesArguments(const std::optional<std::string>& key) {
  return key == "arguments" || key == "parameters";
}

}  // namespace

Progress CallReader::Add(char byte) {
  const ToolFormat& format = *rules_->format.tools;
  if (form_ == Form::kUnknown) {
    const bool is_json = format.syntax == Syntax::kJson || format.syntax == Syntax::kNamedJson;
    if (format.syntax == Syntax::kJson && byte != '{') return Progress::kNoCall;
    form_ = !is_json ? Form::kTagged : byte == '{' ? Form::kObject : Form::kName;
  }
  if (form_ == Form::kObject) return AddToObject(byte);
  if (form_ == Form::kName) return AddToName(byte);
  if (form_ == Form::kArguments) {
    Scan(byte);
    arguments_ += byte;
    return depth_ == 0 ? Progress::kDone : Progress::kMore;
  }
  part_ += byte;
  if (!part_.ends_with(format.end)) return Progress::kMore;
  part_.resize(part_.size() - format.end.size());
  return EndTagged();
}

// A tagged call that lacks only its end may have been cut between two arguments.
Progress CallReader::Finish() { return begun_ ? Progress::kDone : Progress::kNoCall; }

void CallReader::Scan(char byte) {
  if (std::exchange(escaped_, false)) return;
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
  const bool between = depth_ <= 1 && !in_string_;
  Scan(byte);
  if (between && byte == '{' && depth_ == 2 && NamesArguments(key_) &&
      !std::exchange(has_arguments_, true))
    streams_ = true;
  if (streams_) {
    arguments_ += byte;
    streams_ = depth_ > 1;
    begun_ = !name_.empty();
  } else if (between && byte == ':') {
    key_ = StringIn(std::exchange(part_, {}));
    // With no marker, other JSON is an answer, and should not be held back.
    const bool known = NamesArguments(key_) || key_ == "name" || key_ == "type" || key_ == "id";
    if (!begun_ && (!key_ || (!known && rules_->format.tools->begin.empty())))
      return Progress::kNoCall;
  } else if (between && (byte == ',' || depth_ == 0)) {
    if (!EndMember()) return Progress::kNoCall;
    if (depth_ == 0) return Complete();
  } else if (!between || byte != '{' || depth_ > 1) {
    part_ += byte;
  }
  return Progress::kMore;
}

// Returns whether it may still be a call.
bool CallReader::EndMember() {
  const std::optional<std::string> text = StringIn(std::exchange(part_, {}));
  const std::optional<std::string> key = std::exchange(key_, std::nullopt);
  if (key == "name" && !begun_) {
    if (!text || !Accepts(*text)) return false;
    name_ = *text;
  }
  // Some models write the arguments as a string, as the API does.
  if (NamesArguments(key) && text && !std::exchange(has_arguments_, true)) arguments_ = *text;
  return true;
}

Progress CallReader::Complete() {
  if (name_.empty()) return Progress::kNoCall;
  if (!has_arguments_) arguments_ = "{}";
  begun_ = true;
  return Progress::kDone;
}

// The name, any [CALL_ID] and id, and [ARGS].
Progress CallReader::AddToName(char byte) {
  constexpr size_t kMaxBytes = 512;
  if (byte != '{') return (part_ += byte).size() < kMaxBytes ? Progress::kMore : Progress::kNoCall;
  name_ = absl::StripAsciiWhitespace(std::string_view(part_).substr(0, part_.find('[')));
  if (!Accepts(name_)) return Progress::kNoCall;
  begun_ = true;
  form_ = Form::kArguments;
  return Add(byte);
}

Progress CallReader::EndTagged() {
  std::optional<WholeCall> call =
      ParseTaggedCall(rules_->format.tools->syntax, part_, rules_->tools);
  if (!call) return Progress::kNoCall;
  name_ = std::move(call->name);
  arguments_ = std::move(call->arguments);
  begun_ = true;
  return Progress::kDone;
}

// After a marker any name will do, so that the application can tell the model of its mistake.
bool CallReader::Accepts(const std::string& name) const {
  if (!rules_->format.tools->begin.empty()) return IsToolName(name);
  return std::ranges::find(rules_->tools, name, &Tool::name) != rules_->tools.end();
}

}  // namespace shardwell
