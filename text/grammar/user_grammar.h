// Checks a context-free grammar from a request, before xgrammar parses it.
#ifndef SHARDWELL_TEXT_GRAMMAR_USER_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_USER_GRAMMAR_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwell::grammar {

struct UserGrammar {
  std::string text;
  // Whether it is in Lark's syntax, or else in EBNF as llama.cpp and xgrammar write it.
  bool is_lark = false;
};

// Tells the syntax as vLLM does, by whether the grammar has `::=`. Fails if it nests or repeats
// beyond the limits for patterns, or uses an extension of xgrammar's that would not be enforced.
absl::StatusOr<UserGrammar> CheckUserGrammar(std::string_view text);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_USER_GRAMMAR_H_
