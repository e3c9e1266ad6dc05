// CallReader's state machine.
#include "text/answer/call_reader.h"

#include "text/answer/call_syntax.h"

namespace shardwell {
namespace {

bool IsArgumentsKey(std::string_view key) { return key == "arguments" || key == "parameters"; }

// Returns the value of a JSON string literal, or nullopt if `json` is anything else.
std::optional<std::string> ParseJsonString(std::string_view json) {
  if (!json.starts_with('"')) return std::nullopt;
  const absl::StatusOr<Json> value = ParseJson(json);
  return value.ok() ? std::optional(std::string(value->get_string())) : std::nullopt;
}

}  // namespace

ValueSchema ToolSchemas::Get(const Tool* tool) {
  if (tool == nullptr) return {};
  const auto [entry, is_new] = parsed_.try_emplace(tool);
  if (is_new) entry->second = ParseJson(tool->parameters).value_or(Json());
  return ValueSchema(entry->second);
}

Progress CallReader::Read(Cursor& in) {
  Progress progress = Progress::kNeedMore;
  while (progress == Progress::kNeedMore && !in.starved()) {
    if (state_ != State::kArguments && state_ != State::kMember) in.SkipSpace();
    if (state_ == State::kHead) {
      progress = ReadHead(in);
    } else if (state_ == State::kBeforeArguments) {
      progress = ReadBeforeArguments(in);
    } else if (state_ == State::kArguments) {
      progress = ReadArguments(in);
    } else if (state_ == State::kKey) {
      progress = ReadKey(in);
    } else if (state_ == State::kBeforeMember) {
      progress = ReadBeforeMember(in);
    } else {
      progress = ReadMember(in);
    }
  }
  if (progress == Progress::kFailed && in.starved()) return Progress::kNeedMore;
  // What follows the arguments cannot spoil the call.
  return progress == Progress::kFailed && has_whole_arguments_ ? Progress::kDone : progress;
}

bool CallReader::SetName(std::string_view name) {
  const Tool* tool = rules_->FindTool(name);
  if (tool == nullptr && !(any_name_ && IsToolName(name))) return false;
  name_ = name;
  schema_ = schemas_->Get(tool);
  return true;
}

ValueOptions CallReader::arguments_options() const {
  const ToolFormat& format = *rules_->format.tools;
  return {.constrained = rules_->constrained(),
          .python_escapes = format.syntax == ToolFormat::Syntax::kPythonic,
          .is_arguments = true,
          .call_end = format.end};
}

Progress CallReader::ReadHead(Cursor& in) {
  if (in.AcceptText("{")) {
    is_object_ = true;
    state_ = State::kKey;
    return Progress::kNeedMore;
  }
  if (!in.AcceptAny(SyntaxOf(*rules_->format.tools).heads) || !SetName(in.captured()))
    return Progress::kFailed;
  state_ = State::kBeforeArguments;
  return Progress::kNeedMore;
}

Progress CallReader::ReadBeforeArguments(Cursor& in) {
  if (const ArgumentTags* tags = SyntaxOf(*rules_->format.tools).tags) {
    // GLM's name has no tag of its own, so "<tool_call> and </tool_call>" would be a call.
    const bool is_any_word = rules_->format.tools->syntax == ToolFormat::Syntax::kGlm &&
                             rules_->FindTool(name_) == nullptr;
    if (is_any_word && !in.Sees(tags->open)) return Progress::kFailed;
    tagged_.emplace(*tags, schema_, rules_->constrained());
  } else if (in.Sees("{") || in.Sees("(")) {
    value_.emplace(schema_, arguments_options());
  } else {
    return Progress::kFailed;
  }
  state_ = State::kArguments;
  return Progress::kNeedMore;
}

Progress CallReader::ReadArguments(Cursor& in) {
  const Progress progress = tagged_ ? tagged_->Read(in, arguments_) : value_->Read(in, arguments_);
  has_whole_arguments_ = progress == Progress::kDone;
  confirmed_ = has_whole_arguments_ || (tagged_ ? tagged_->has_key() : value_->has_key());
  if (!has_whole_arguments_ || !is_object_) return progress;
  state_ = State::kKey;
  return Progress::kNeedMore;
}

Progress CallReader::ReadKey(Cursor& in) {
  if (in.AcceptText(",")) return Progress::kNeedMore;
  if (in.AcceptText("}")) return EndObject();
  if (!in.Accept(R"("*" :)") && !in.Accept("'*' :")) {
    // The object's last brace may be missing.
    const bool ends = held_arguments_ && (in.Sees(rules_->format.tools->end) || in.Sees("$"));
    return ends ? EndObject() : Progress::kFailed;
  }
  key_ = in.captured();
  has_unknown_key_ |= !IsArgumentsKey(key_) && key_ != "name" && key_ != "type" && key_ != "id";
  // Without a marker, JSON with any other key is content, and should not be held back.
  if (has_unknown_key_ && !any_name_ && !confirmed_) return Progress::kFailed;
  state_ = State::kBeforeMember;
  return Progress::kNeedMore;
}

Progress CallReader::ReadBeforeMember(Cursor& in) {
  if (IsArgumentsKey(key_) && !name_.empty() && !confirmed_ && in.Sees("{")) {
    value_.emplace(schema_, arguments_options());
    state_ = State::kArguments;
  } else if (!in.starved()) {
    value_.emplace(ValueSchema(), ValueOptions());
    member_.clear();
    state_ = State::kMember;
  }
  return Progress::kNeedMore;
}

Progress CallReader::ReadMember(Cursor& in) {
  const Progress progress = value_->Read(in, member_);
  if (progress != Progress::kDone) return progress;
  state_ = State::kKey;
  if (key_ == "name" && name_.empty() && !SetName(ParseJsonString(member_).value_or("")))
    return Progress::kFailed;
  if (IsArgumentsKey(key_)) held_arguments_ = ParseJsonString(member_).value_or(member_);
  return Progress::kNeedMore;
}

Progress CallReader::EndObject() {
  if (confirmed_) return Progress::kDone;
  // In {"name": "f", "x": 1}, the model may have meant `x` as an argument, which must not be lost.
  if (name_.empty() || (has_unknown_key_ && !held_arguments_)) return Progress::kFailed;
  std::string text = std::move(held_arguments_).value_or("");
  if (text.empty() || text == "null") text = "{}";
  std::optional<std::string> json =
      ReadWholeValue(text, schema_, {.constrained = rules_->constrained()});
  if (!json || !json->starts_with('{')) return Progress::kFailed;
  arguments_ = *std::move(json);
  confirmed_ = true;
  has_whole_arguments_ = true;
  return Progress::kDone;
}

}  // namespace shardwell
