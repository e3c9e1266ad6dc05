// AnswerParser's state machine, which takes one byte at a time.
#include "text/answer/answer_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"

namespace shardwell {

using Progress = CallReader::Progress;

AnswerParser::AnswerParser(std::shared_ptr<const AnswerRules> rules)
    : rules_(std::move(rules)),
      state_(rules_->starts_in_reasoning ? State::kReasoning : State::kOpening),
      reasoning_allowed_(rules_->format.reasoning != nullptr),
      skip_whitespace_(rules_->starts_in_reasoning) {}

AnswerParser::Parts AnswerParser::Add(std::string_view piece, bool last) {
  for (const char byte : piece) AddByte(byte);
  if (last) Finish();
  return std::exchange(parts_, {});
}

void AnswerParser::AddByte(char byte) {
  if (state_ == State::kOpening) return AddOpeningByte(byte);
  if (state_ == State::kBeforeCall) return AddByteBeforeCall(byte);
  if (state_ != State::kCall) return AddTextByte(byte);
  if (!call_announced_) tentative_call_ += byte;
  HandleCallProgress(reader_->Add(byte));
}

void AnswerParser::AddOpeningByte(char byte) {
  if (partial_marker_.empty() && absl::ascii_isspace(byte)) return EmitTextByte(byte);
  const ToolFormat* tools = rules_->format.tools;
  if (partial_marker_.empty() && byte == '{' && tools != nullptr && tools->begin.empty()) {
    tentative_call_ = std::exchange(held_whitespace_, {});
    state_ = State::kBeforeCall;
    return AddByteBeforeCall(byte);
  }
  partial_marker_ += byte;
  const std::string_view reasoning = reasoning_allowed_ ? rules_->format.reasoning->begin : "";
  const std::string_view call = tools != nullptr ? tools->begin : "";
  if (partial_marker_ == reasoning) {
    state_ = State::kReasoning;
    skip_whitespace_ = true;
    held_whitespace_.clear();
    partial_marker_.clear();
  } else if (partial_marker_ == call) {
    tentative_call_ = std::exchange(held_whitespace_, {}) + std::exchange(partial_marker_, {});
    state_ = State::kBeforeCall;
  } else if (!reasoning.starts_with(partial_marker_) && !call.starts_with(partial_marker_)) {
    state_ = State::kContent;
    for (const char held : std::exchange(partial_marker_, {})) AddByte(held);
  }
}

void AnswerParser::AddTextByte(char byte) {
  const ToolFormat* tools =
      rules_->has_output_format && num_calls_ == 0 ? nullptr : rules_->format.tools;
  // The first marker ends the reasoning or begins a call. The second closes the preceding call, and
  // is only dropped.
  std::array<std::string_view, 2> markers;
  if (state_ == State::kReasoning) {
    markers[0] = rules_->format.reasoning->end;
  } else if (tools != nullptr) {
    markers = {tools->begin, follows_call_ ? tools->end : ""};
  }
  partial_marker_ += byte;
  while (!partial_marker_.empty() &&
         std::ranges::none_of(markers, [this](auto m) { return m.starts_with(partial_marker_); })) {
    EmitTextByte(partial_marker_[0]);
    partial_marker_.erase(0, 1);
  }
  if (partial_marker_.empty() || (partial_marker_ != markers[0] && partial_marker_ != markers[1]))
    return;
  if (state_ == State::kReasoning) {
    state_ = State::kOpening;
    reasoning_allowed_ = false;
    skip_whitespace_ = true;
  } else if (partial_marker_ == markers[0]) {
    state_ = State::kBeforeCall;
    tentative_call_ = held_whitespace_ + partial_marker_;
  }
  follows_call_ = false;
  held_whitespace_.clear();
  partial_marker_.clear();
}

void AnswerParser::EmitTextByte(char byte) {
  if (absl::ascii_isspace(byte)) {
    if (!skip_whitespace_) held_whitespace_ += byte;
    return;
  }
  std::string& text = state_ == State::kReasoning ? parts_.reasoning : parts_.content;
  text += held_whitespace_;
  text += byte;
  held_whitespace_.clear();
  skip_whitespace_ = false;
  follows_call_ = false;
}

void AnswerParser::AddByteBeforeCall(char byte) {
  const ToolFormat& format = *rules_->format.tools;
  // Calls may be separated by commas or semicolons, and Mistral's may be in a JSON list.
  const bool separates = follows_call_
                             ? byte == ',' || byte == ';' || byte == ']'
                             : byte == '[' && format.syntax == ToolFormat::Syntax::kNamedJson;
  if (absl::ascii_isspace(byte) || separates) {
    tentative_call_ += byte;
    return;
  }
  if (follows_call_ && byte != '{') {
    state_ = State::kContent;
    tentative_call_.clear();
  } else {
    state_ = State::kCall;
    reader_.emplace(*rules_);
  }
  AddByte(byte);
}

void AnswerParser::HandleCallProgress(Progress progress) {
  if (progress == Progress::kNotACall) return EmitCallAsContent();
  if (!reader_->confirmed()) return;
  const bool is_new = !call_announced_;
  call_announced_ = true;
  if (is_new) ++num_calls_;
  const std::string arguments = reader_->TakeArguments();
  if (num_calls_ == 1 || rules_->parallel_calls) {
    if (is_new || (parts_.calls.empty() && !arguments.empty()))
      parts_.calls.push_back({num_calls_ - 1, is_new ? reader_->name() : ""});
    if (!arguments.empty()) parts_.calls.back().arguments += arguments;
  }
  if (progress == Progress::kNeedMore) return;
  const ToolFormat::Syntax syntax = rules_->format.tools->syntax;
  // A JSON call ends at its closing brace, so its end marker is still to come. The reader of a
  // tagged call has consumed that marker.
  follows_call_ = syntax == ToolFormat::Syntax::kJson || syntax == ToolFormat::Syntax::kNamedJson;
  state_ = follows_call_ ? State::kBeforeCall : State::kContent;
  skip_whitespace_ = true;
  call_announced_ = false;
  tentative_call_.clear();
}

// The output stays valid UTF-8: `tentative_call_` may end inside a character, but the rest of that
// character follows in the same piece.
void AnswerParser::EmitCallAsContent() {
  state_ = State::kContent;
  for (const char byte : std::exchange(tentative_call_, {})) EmitTextByte(byte);
}

void AnswerParser::Finish() {
  if (state_ == State::kCall) HandleCallProgress(reader_->Finish());
  if (state_ == State::kBeforeCall && !follows_call_) EmitCallAsContent();
  std::string& text = state_ == State::kReasoning ? parts_.reasoning : parts_.content;
  text += held_whitespace_ + partial_marker_;
}

}  // namespace shardwell
