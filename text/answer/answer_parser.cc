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
      may_reason_(rules_->format.reasoning != nullptr),
      trims_(rules_->starts_in_reasoning) {}

AnswerParser::Parts AnswerParser::Add(std::string_view piece, bool last) {
  for (const char byte : piece) Take(byte);
  if (last) Finish();
  return std::exchange(parts_, {});
}

void AnswerParser::Take(char byte) {
  if (state_ == State::kOpening) return Open(byte);
  if (state_ == State::kBeforeCall) return AwaitCall(byte);
  if (state_ != State::kCall) return AddText(byte);
  if (!announced_) tried_ += byte;
  OnCall(reader_->Add(byte));
}

// Before the answer, where reasoning or a call without a marker may begin.
void AnswerParser::Open(char byte) {
  if (partial_.empty() && absl::ascii_isspace(byte)) return Release(byte);
  const ToolFormat* tools = rules_->format.tools;
  if (partial_.empty() && byte == '{' && tools != nullptr && tools->begin.empty()) {
    tried_ = std::exchange(space_, {});
    state_ = State::kBeforeCall;
    return AwaitCall(byte);
  }
  partial_ += byte;
  const std::string_view reasoning = may_reason_ ? rules_->format.reasoning->begin : "";
  const std::string_view call = tools != nullptr ? tools->begin : "";
  if (partial_ == reasoning) {
    state_ = State::kReasoning;
    trims_ = true;
    space_ = partial_ = "";
  } else if (partial_ == call) {
    tried_ = std::exchange(space_, {}) + std::exchange(partial_, {});
    state_ = State::kBeforeCall;
  } else if (!reasoning.starts_with(partial_) && !call.starts_with(partial_)) {
    state_ = State::kContent;
    for (const char held : std::exchange(partial_, {})) Take(held);
  }
}

void AnswerParser::AddText(char byte) {
  const ToolFormat* tools =
      rules_->has_output_format && calls_ == 0 ? nullptr : rules_->format.tools;
  std::array<std::string_view, 2> markers;
  if (state_ == State::kReasoning) {
    markers[0] = rules_->format.reasoning->end;
  } else if (tools != nullptr) {
    markers = {tools->begin, follows_call_ ? tools->end : ""};
  }
  partial_ += byte;
  while (!partial_.empty() &&
         std::ranges::none_of(markers, [this](auto m) { return m.starts_with(partial_); })) {
    Release(partial_[0]);
    partial_.erase(0, 1);
  }
  if (partial_.empty() || (partial_ != markers[0] && partial_ != markers[1])) return;
  if (state_ == State::kReasoning) {
    state_ = State::kOpening;
    may_reason_ = false;
    trims_ = true;
  } else if (partial_ == markers[0]) {
    state_ = State::kBeforeCall;
    tried_ = space_ + partial_;
  }
  follows_call_ = false;
  space_ = partial_ = "";
}

// For a byte that is no part of a marker.
void AnswerParser::Release(char byte) {
  if (absl::ascii_isspace(byte)) {
    if (!trims_) space_ += byte;
    return;
  }
  std::string& text = state_ == State::kReasoning ? parts_.reasoning : parts_.content;
  (text += std::exchange(space_, {})) += byte;
  trims_ = follows_call_ = false;
}

// After a marker, or after a call that another may follow without one.
void AnswerParser::AwaitCall(char byte) {
  const ToolFormat& format = *rules_->format.tools;
  const bool separates = follows_call_
                             ? byte == ',' || byte == ';' || byte == ']'
                             : byte == '[' && format.syntax == ToolFormat::Syntax::kNamedJson;
  if (absl::ascii_isspace(byte) || separates) return void(tried_ += byte);
  if (follows_call_ && byte != '{') {
    state_ = State::kContent;
    tried_.clear();
  } else {
    state_ = State::kCall;
    reader_.emplace(*rules_);
  }
  Take(byte);
}

void AnswerParser::OnCall(Progress progress) {
  if (progress == Progress::kNoCall) return GiveUpCall();
  if (!reader_->begun()) return;
  const bool is_new = !std::exchange(announced_, true);
  if (is_new) ++calls_;
  const std::string arguments = reader_->TakeArguments();
  if (calls_ == 1 || rules_->parallel_calls) {
    if (is_new || (parts_.calls.empty() && !arguments.empty()))
      parts_.calls.push_back({calls_ - 1, is_new ? reader_->name() : ""});
    if (!arguments.empty()) parts_.calls.back().arguments += arguments;
  }
  if (progress == Progress::kMore) return;
  const ToolFormat::Syntax syntax = rules_->format.tools->syntax;
  follows_call_ = syntax == ToolFormat::Syntax::kJson || syntax == ToolFormat::Syntax::kNamedJson;
  state_ = follows_call_ ? State::kBeforeCall : State::kContent;
  trims_ = true;
  announced_ = false;
  tried_.clear();
}

// An unfinished character may end `tried_`, but the rest of it follows in the same piece.
void AnswerParser::GiveUpCall() {
  state_ = State::kContent;
  for (const char byte : std::exchange(tried_, {})) Release(byte);
}

void AnswerParser::Finish() {
  if (state_ == State::kCall) OnCall(reader_->Finish());
  if (state_ == State::kBeforeCall && !follows_call_) GiveUpCall();
  std::string& text = state_ == State::kReasoning ? parts_.reasoning : parts_.content;
  text += space_ + partial_;
}

}  // namespace shardwell
