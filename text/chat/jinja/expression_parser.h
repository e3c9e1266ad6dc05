// The half of the Jinja parser that reads expressions. parser.cc derives from it to read
// statements.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_EXPRESSION_PARSER_H_
#define SHARDWELL_TEXT_CHAT_JINJA_EXPRESSION_PARSER_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/chat/jinja/lexer.h"
#include "text/chat/jinja/syntax.h"

namespace shardwell::jinja {

// A recursive-descent parser with Jinja's operator precedence. A syntax error throws Error.
class ExpressionParser {
 protected:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Peek returns a token without consuming it, and Next consumes one. Past the end, both return
  // kEnd.
  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // A word is a name or an operator. At tests for `word`, Accept consumes it if it is next, and
  // Expect throws unless it is.
  bool At(std::string_view word, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  std::string ExpectName();
  [[noreturn]] void FailExpected(std::string_view wanted) const;

  // Appends `child` to `parent`. Throws if the tree would become deeper than kMaxDepth.
  static void AddChild(Node& parent, Node child);
  // Returns a node on the current line, with the given children.
  template <typename... Children>
  Node MakeNode(Node::Kind kind, std::string name = {}, Children... children) const {
    Node node{.kind = kind, .line = Peek().line, .name = std::move(name)};
    (AddChild(node, std::move(children)), ...);
    return node;
  }
  Node MakeLiteral(Value value) const;

  // Parses one expression, or several with commas between them as a tuple. Without
  // `allow_conditionals`, an `if` is left for the enclosing statement.
  Node ParseTuple(bool allow_conditionals = true);
  // Parses one expression, which may be `a if b else c`.
  Node ParseExpression();
  // Parses the name and arguments of a filter on `subject`, after the `|`.
  Node ParseFilter(Node subject);

  // Counts one level of the parser's recursion until the result is destroyed.
  DepthGuard EnterNesting() { return {depth_, kMaxDepth}; }

 private:
  // From here to ParsePrimary, each function parses the operators of its own precedence and any
  // that bind more tightly. The loosest come first.
  Node ParseLogical(bool is_or);
  Node ParseNot();
  Node ParseComparisons();
  Node ParseArithmetic(size_t precedence);
  Node ParseUnary(bool allow_filters);
  Node ParsePrimary();
  Node ParseNumber();
  // Parses a list or a dict, after its opening bracket.
  Node ParseCollection(Node::Kind kind, std::string_view close);
  // Parses any attributes, subscripts and calls that follow `node`.
  Node ParsePostfix(Node node);
  // Parses the index or slice between the brackets after `object`.
  Node ParseSubscript(Node object);
  // Parses a test on `subject`, after the `is`.
  Node ParseTest(Node subject);
  // Parses an argument list in parentheses, and appends the arguments to `call`.
  void ParseArguments(Node& call);

  const std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_EXPRESSION_PARSER_H_
