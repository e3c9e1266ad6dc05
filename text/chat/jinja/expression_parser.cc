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
  if (!Accept(word)) Unexpected(absl::StrCat("`", word, "`"));
}

std::string ExpressionParser::ExpectName() {
  if (Peek().kind != Token::Kind::kName) Unexpected("a name");
  return Next().text;
}

void ExpressionParser::Unexpected(std::string_view wanted) const {
  const Token& token = Peek();
  if (token.kind == Token::Kind::kEnd) Fail("expected ", wanted, " before the end");
  if (token.kind == Token::Kind::kClose) Fail("expected ", wanted, " before the end of the tag");
  Fail("expected ", wanted, ", not `", token.text, "`");
}

// A chain like a.b.c deepens the tree without any recursion here.
void ExpressionParser::Adopt(Node& parent, Node child) {
  if (child.depth == kMaxDepth) Fail("nesting is deeper than ", kMaxDepth, " levels");
  parent.depth = std::max(parent.depth, child.depth + 1);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::Literal(Value value) const {
  return {.kind = Kind::kLiteral, .line = Peek().line, .literal = std::move(value)};
}

Node ExpressionParser::Tuple(bool conditionals) {
  const auto item = [&] { return conditionals ? Expression() : Logic(/*is_or=*/true); };
  Node first = item();
  if (!At(",")) return first;
  Node tuple = Make(Kind::kTuple, "", std::move(first));
  while (Accept(",") && !At(")") && Peek().kind != Token::Kind::kClose) Adopt(tuple, item());
  return tuple;
}

Node ExpressionParser::Expression() {
  const Level level = Descend();
  Node node = Logic(/*is_or=*/true);
  while (Accept("if")) {
    Node condition = Logic(/*is_or=*/true);
    Node otherwise = Accept("else") ? Expression() : Node();
    node =
        Make(Kind::kConditional, "", std::move(condition), std::move(node), std::move(otherwise));
  }
  return node;
}

Node ExpressionParser::Logic(bool is_or) {
  const std::string_view word = is_or ? "or" : "and";
  const auto operand = [&] { return is_or ? Logic(/*is_or=*/false) : Not(); };
  Node first = operand();
  if (!At(word)) return first;
  Node node = Make(is_or ? Kind::kOr : Kind::kAnd, "", std::move(first));
  while (Accept(word)) Adopt(node, operand());
  return node;
}

Node ExpressionParser::Not() {
  if (!Accept("not")) return Comparisons();
  const Level level = Descend();
  return Make(Kind::kNot, "", Not());
}

Node ExpressionParser::Comparisons() {
  constexpr std::string_view kWords[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
  const auto at_operator = [&] {
    return (At("not") && At("in", 1)) ||
           std::ranges::any_of(kWords, [this](auto word) { return At(word); });
  };
  Node first = Operations(0);
  if (!at_operator()) return first;
  Node node = Make(Kind::kComparisons, "", std::move(first));
  while (at_operator()) {
    std::string name = Accept("not") ? "not " : "";
    name += Next().text;
    Adopt(node, Make(Kind::kOperand, std::move(name), Operations(0)));
  }
  return node;
}

Node ExpressionParser::Operations(size_t precedence) {
  static const std::vector<std::vector<std::string_view>> kLevels = {
      {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (precedence == kLevels.size()) return Unary(/*filters=*/true);
  const auto at_operator = [&] {
    return std::ranges::any_of(kLevels[precedence], [this](auto word) { return At(word); });
  };
  Node first = Operations(precedence + 1);
  if (!at_operator()) return first;
  Node node = Make(Kind::kOperations, "", std::move(first));
  while (at_operator()) {
    std::string name = Next().text;
    Adopt(node, Make(Kind::kOperand, std::move(name), Operations(precedence + 1)));
  }
  return node;
}

Node ExpressionParser::Unary(bool filters) {
  Node node;
  if (At("-") || At("+")) {
    const Level level = Descend();
    std::string sign = Next().text;
    node = Make(Kind::kSign, std::move(sign), Unary(/*filters=*/false));
  } else {
    node = Postfix(Primary());
  }
  while (filters && (At("|") || At("is"))) {
    node = Next().text == "|" ? Filter(std::move(node)) : Test(std::move(node));
  }
  return node;
}

Node ExpressionParser::Primary() {
  if (Accept("true") || Accept("True")) return Literal(true);
  if (Accept("false") || Accept("False")) return Literal(false);
  if (Accept("none") || Accept("None")) return Literal(nullptr);
  if (Peek().kind == Token::Kind::kName) return Make(Kind::kName, Next().text);
  if (Peek().kind == Token::Kind::kNumber) return Number();
  if (Peek().kind == Token::Kind::kString) {
    std::string text;
    while (Peek().kind == Token::Kind::kString) text += Next().text;
    return Literal(std::move(text));
  }
  if (Accept("[")) return Collection(Kind::kList, "]");
  if (Accept("{")) return Collection(Kind::kDict, "}");
  if (!Accept("(")) Unexpected("a value");
  Node node = At(")") ? Make(Kind::kTuple) : Tuple();
  Expect(")");
  return node;
}

Node ExpressionParser::Number() {
  const std::string& text = Next().text;
  if (absl::int128 whole; absl::SimpleAtoi(text, &whole)) return Literal(static_cast<Int>(whole));
  double number = 0;
  if (!absl::SimpleAtod(text, &number)) Fail("`", text, "` is not a number");
  return Literal(number);
}

Node ExpressionParser::Collection(Kind kind, std::string_view close) {
  Node node = Make(kind);
  while (!Accept(close)) {
    Adopt(node, Expression());
    if (kind == Kind::kDict) {
      Expect(":");
      Adopt(node, Expression());
    }
    if (!At(close)) Expect(",");
  }
  return node;
}

Node ExpressionParser::Postfix(Node node) {
  while (true) {
    if (Accept(".")) {
      node = Peek().kind == Token::Kind::kNumber
                 ? Make(Kind::kItem, "", std::move(node), Number())
                 : Make(Kind::kAttribute, ExpectName(), std::move(node));
    } else if (Accept("[")) {
      node = Subscript(std::move(node));
      Expect("]");
    } else if (At("(")) {
      node = Make(Kind::kCall, "", std::move(node));
      ReadArguments(node);
    } else {
      return node;
    }
  }
}

Node ExpressionParser::Subscript(Node object) {
  const auto bound = [this] { return At(":") || At("]") ? Literal(nullptr) : Expression(); };
  Node start = At(":") ? bound() : Expression();
  if (!Accept(":")) return Make(Kind::kItem, "", std::move(object), std::move(start));
  Node slice = Make(Kind::kSlice, "", std::move(object), std::move(start), bound());
  Accept(":");
  Adopt(slice, bound());
  return slice;
}

Node ExpressionParser::Filter(Node subject) {
  Node node = Make(Kind::kFilter, ExpectName(), std::move(subject));
  if (At("(")) ReadArguments(node);
  return node;
}

Node ExpressionParser::Test(Node subject) {
  const bool negated = Accept("not");
  Node node = Make(Kind::kTest, ExpectName(), std::move(subject));
  const Token::Kind next = Peek().kind;
  const bool at_name = next == Token::Kind::kName && !At("else") && !At("or") && !At("and");
  if (At("(")) {
    ReadArguments(node);
  } else if (at_name || next == Token::Kind::kString || next == Token::Kind::kNumber || At("[") ||
             At("{")) {
    Adopt(node, Postfix(Primary()));
  }
  return negated ? Make(Kind::kNot, "", std::move(node)) : std::move(node);
}

void ExpressionParser::ReadArguments(Node& call) {
  Expect("(");
  while (!Accept(")")) {
    if (Accept("*") || Accept("**")) {
      Adopt(call, Make(Kind::kSpread, "", Expression()));
    } else if (At("=", 1)) {
      std::string name = ExpectName();
      Next();
      Adopt(call, Make(Kind::kKeyword, std::move(name), Expression()));
    } else {
      Adopt(call, Expression());
    }
    if (!At(")")) Expect(",");
  }
}

}  // namespace shardwell::jinja
