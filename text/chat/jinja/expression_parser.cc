// Parses Jinja's expressions. A chain of operators with one precedence becomes one flat node, so
// that a long chain does not deepen the tree.
#include "text/chat/jinja/expression_parser.h"

#include <algorithm>

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"

namespace shardwell::jinja {

using Kind = Node::Kind;

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  ++next_;
  return token;
}

bool ExpressionParser::At(std::string_view word, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kOperator) &&
         token.text == word;
}

bool ExpressionParser::Accept(std::string_view word) {
  if (!At(word)) return false;
  ++next_;
  return true;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!Accept(word)) FailExpected(absl::StrCat("`", word, "`"));
}

std::string ExpressionParser::ExpectName() {
  if (Peek().kind != Token::Kind::kName) FailExpected("a name");
  return Next().text;
}

void ExpressionParser::FailExpected(std::string_view wanted) const {
  const Token& token = Peek();
  if (token.kind == Token::Kind::kEnd) Fail("expected ", wanted, " before the end");
  if (token.kind == Token::Kind::kClose) Fail("expected ", wanted, " before the end of the tag");
  Fail("expected ", wanted, ", not `", token.text, "`");
}

// The depth is checked here too, because a chain like a.b.c deepens the tree without recursion in
// the parser.
void ExpressionParser::AddChild(Node& parent, Node child) {
  if (child.depth == kMaxDepth) Fail("nesting is deeper than ", kMaxDepth, " levels");
  parent.depth = std::max(parent.depth, child.depth + 1);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::MakeLiteral(Value value) const {
  return {.kind = Kind::kLiteral, .line = Peek().line, .literal = std::move(value)};
}

Node ExpressionParser::ParseTuple(bool allow_conditionals) {
  const auto item = [&] {
    return allow_conditionals ? ParseExpression() : ParseLogical(/*is_or=*/true);
  };
  Node first = item();
  if (!At(",")) return first;
  Node tuple = MakeNode(Kind::kTuple, "", std::move(first));
  while (Accept(",") && !At(")") && Peek().kind != Token::Kind::kClose) AddChild(tuple, item());
  return tuple;
}

Node ExpressionParser::ParseExpression() {
  const DepthGuard level = EnterNesting();
  Node node = ParseLogical(/*is_or=*/true);
  while (Accept("if")) {
    Node condition = ParseLogical(/*is_or=*/true);
    Node otherwise = Accept("else") ? ParseExpression() : Node();
    node = MakeNode(Kind::kConditional, "", std::move(condition), std::move(node),
                    std::move(otherwise));
  }
  return node;
}

Node ExpressionParser::ParseLogical(bool is_or) {
  const std::string_view word = is_or ? "or" : "and";
  const auto operand = [&] { return is_or ? ParseLogical(/*is_or=*/false) : ParseNot(); };
  Node first = operand();
  if (!At(word)) return first;
  Node node = MakeNode(is_or ? Kind::kOr : Kind::kAnd, "", std::move(first));
  while (Accept(word)) AddChild(node, operand());
  return node;
}

Node ExpressionParser::ParseNot() {
  if (!Accept("not")) return ParseComparisons();
  const DepthGuard level = EnterNesting();
  return MakeNode(Kind::kNot, "", ParseNot());
}

Node ExpressionParser::ParseComparisons() {
  constexpr std::string_view kWords[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
  const auto at_operator = [&] {
    return (At("not") && At("in", 1)) ||
           std::ranges::any_of(kWords, [this](auto word) { return At(word); });
  };
  Node first = ParseArithmetic(0);
  if (!at_operator()) return first;
  Node node = MakeNode(Kind::kComparisons, "", std::move(first));
  while (at_operator()) {
    std::string name = Accept("not") ? "not " : "";
    name += Next().text;
    AddChild(node, MakeNode(Kind::kOperand, std::move(name), ParseArithmetic(0)));
  }
  return node;
}

Node ExpressionParser::ParseArithmetic(size_t precedence) {
  static const std::vector<std::vector<std::string_view>> kOperatorsByPrecedence = {
      {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (precedence == kOperatorsByPrecedence.size()) return ParseUnary(/*allow_filters=*/true);
  const auto at_operator = [&] {
    return std::ranges::any_of(kOperatorsByPrecedence[precedence],
                               [this](auto word) { return At(word); });
  };
  Node first = ParseArithmetic(precedence + 1);
  if (!at_operator()) return first;
  Node node = MakeNode(Kind::kOperations, "", std::move(first));
  while (at_operator()) {
    std::string name = Next().text;
    AddChild(node, MakeNode(Kind::kOperand, std::move(name), ParseArithmetic(precedence + 1)));
  }
  return node;
}

Node ExpressionParser::ParseUnary(bool allow_filters) {
  Node node;
  if (At("-") || At("+")) {
    const DepthGuard level = EnterNesting();
    std::string sign = Next().text;
    node = MakeNode(Kind::kSign, std::move(sign), ParseUnary(/*allow_filters=*/false));
  } else {
    node = ParsePostfix(ParsePrimary());
  }
  while (allow_filters && (At("|") || At("is"))) {
    node = Next().text == "|" ? ParseFilter(std::move(node)) : ParseTest(std::move(node));
  }
  return node;
}

Node ExpressionParser::ParsePrimary() {
  if (Accept("true") || Accept("True")) return MakeLiteral(true);
  if (Accept("false") || Accept("False")) return MakeLiteral(false);
  if (Accept("none") || Accept("None")) return MakeLiteral(nullptr);
  if (Peek().kind == Token::Kind::kName) return MakeNode(Kind::kName, Next().text);
  if (Peek().kind == Token::Kind::kNumber) return ParseNumber();
  if (Peek().kind == Token::Kind::kString) {
    std::string text;
    while (Peek().kind == Token::Kind::kString) text += Next().text;
    return MakeLiteral(std::move(text));
  }
  if (Accept("[")) return ParseCollection(Kind::kList, "]");
  if (Accept("{")) return ParseCollection(Kind::kDict, "}");
  if (!Accept("(")) FailExpected("a value");
  Node node = At(")") ? MakeNode(Kind::kTuple) : ParseTuple();
  Expect(")");
  return node;
}

Node ExpressionParser::ParseNumber() {
  const std::string& text = Next().text;
  if (absl::int128 whole; absl::SimpleAtoi(text, &whole))
    return MakeLiteral(static_cast<Int>(whole));
  double number = 0;
  if (!absl::SimpleAtod(text, &number)) Fail("`", text, "` is not a number");
  return MakeLiteral(number);
}

Node ExpressionParser::ParseCollection(Kind kind, std::string_view close) {
  Node node = MakeNode(kind);
  while (!Accept(close)) {
    AddChild(node, ParseExpression());
    if (kind == Kind::kDict) {
      Expect(":");
      AddChild(node, ParseExpression());
    }
    if (!At(close)) Expect(",");
  }
  return node;
}

Node ExpressionParser::ParsePostfix(Node node) {
  while (true) {
    if (Accept(".")) {
      node = Peek().kind == Token::Kind::kNumber
                 ? MakeNode(Kind::kItem, "", std::move(node), ParseNumber())
                 : MakeNode(Kind::kAttribute, ExpectName(), std::move(node));
    } else if (Accept("[")) {
      node = ParseSubscript(std::move(node));
      Expect("]");
    } else if (At("(")) {
      node = MakeNode(Kind::kCall, "", std::move(node));
      ParseArguments(node);
    } else {
      return node;
    }
  }
}

Node ExpressionParser::ParseSubscript(Node object) {
  const auto bound = [this] {
    return At(":") || At("]") ? MakeLiteral(nullptr) : ParseExpression();
  };
  Node start = At(":") ? bound() : ParseExpression();
  if (!Accept(":")) return MakeNode(Kind::kItem, "", std::move(object), std::move(start));
  Node slice = MakeNode(Kind::kSlice, "", std::move(object), std::move(start), bound());
  Accept(":");
  AddChild(slice, bound());
  return slice;
}

Node ExpressionParser::ParseFilter(Node subject) {
  Node node = MakeNode(Kind::kFilter, ExpectName(), std::move(subject));
  if (At("(")) ParseArguments(node);
  return node;
}

Node ExpressionParser::ParseTest(Node subject) {
  const bool negated = Accept("not");
  Node node = MakeNode(Kind::kTest, ExpectName(), std::move(subject));
  const Token::Kind next = Peek().kind;
  const bool at_name = next == Token::Kind::kName && !At("else") && !At("or") && !At("and");
  if (At("(")) {
    ParseArguments(node);
  } else if (at_name || next == Token::Kind::kString || next == Token::Kind::kNumber || At("[") ||
             At("{")) {
    AddChild(node, ParsePostfix(ParsePrimary()));
  }
  return negated ? MakeNode(Kind::kNot, "", std::move(node)) : std::move(node);
}

void ExpressionParser::ParseArguments(Node& call) {
  Expect("(");
  while (!Accept(")")) {
    if (Accept("*") || Accept("**")) {
      AddChild(call, MakeNode(Kind::kSpread, "", ParseExpression()));
    } else if (At("=", 1)) {
      std::string name = ExpectName();
      Next();
      AddChild(call, MakeNode(Kind::kKeyword, std::move(name), ParseExpression()));
    } else {
      AddChild(call, ParseExpression());
    }
    if (!At(")")) Expect(",");
  }
}

}  // namespace shardwell::jinja
