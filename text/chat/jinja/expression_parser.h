#ifndef SHARDWELL_TEXT_CHAT_JINJA_EXPRESSION_PARSER_H_
#define SHARDWELL_TEXT_CHAT_JINJA_EXPRESSION_PARSER_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/chat/jinja/lexer.h"
#include "text/chat/jinja/syntax.h"

namespace shardwell::jinja {

// Reads expressions from tokens, with Jinja's precedence.
class ExpressionParser {
 protected:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // A word is a name or an operator.
  bool At(std::string_view word, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  std::string ExpectName();
  [[noreturn]] void Unexpected(std::string_view wanted) const;

  static void Adopt(Node& parent, Node child);
  template <typename... Children>
  Node Make(Node::Kind kind, std::string name = {}, Children... children) const {
    Node node{.kind = kind, .line = Peek().line, .name = std::move(name)};
    (Adopt(node, std::move(children)), ...);
    return node;
  }
  Node Literal(Value value) const;

  // Each reads the operators of its own precedence, and any that bind more tightly.
  Node Tuple(bool conditionals = true);
  Node Expression();
  Node Filter(Node subject);

  // Counts a level of recursion.
  Level Descend() { return {depth_, kMaxDepth}; }

 private:
  Node Logic(bool is_or);
  Node Not();
  Node Comparisons();
  Node Operations(size_t precedence);
  Node Unary(bool filters);
  Node Primary();
  Node Number();
  Node Collection(Node::Kind kind, std::string_view close);
  Node Postfix(Node node);
  Node Subscript(Node object);
  Node Test(Node subject);
  void ReadArguments(Node& call);

  const std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_EXPRESSION_PARSER_H_
