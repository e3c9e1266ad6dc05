// Reads statements.
#include <algorithm>
#include <initializer_list>

#include "text/chat/jinja/expression_parser.h"
#include "text/chat/jinja/syntax.h"

namespace shardwell::jinja {
namespace {

using Kind = Node::Kind;

class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(Lex(source)) {}

  Node Run() {
    try {
      return Statements({});
    } catch (Error& error) {
      error.line = Peek().line;
      throw;
    }
  }

 private:
  void Close() {
    if (Peek().kind != Token::Kind::kClose) Unexpected("the end of the tag");
    Next();
  }

  // Stops before the word of a tag that is one of `ends`, or at the end if there are none.
  Node Statements(std::initializer_list<std::string_view> ends) {
    const Level level = Descend();
    Node body = Make(Kind::kBody);
    while (Peek().kind != Token::Kind::kEnd) {
      const Token& token = Next();
      if (token.kind == Token::Kind::kData) {
        Adopt(body, Make(Kind::kOutput, "", Literal(token.text)));
        continue;
      }
      const bool is_output = token.kind == Token::Kind::kOutput;
      if (!is_output && std::ranges::any_of(ends, [this](auto end) { return At(end); }))
        return body;
      Node statement = is_output ? Make(Kind::kOutput, "", Tuple()) : Statement();
      statement.line = token.line;
      Adopt(body, std::move(statement));
      Close();
    }
    if (ends.size() > 0) Unexpected(absl::StrCat("`", *std::prev(ends.end()), "`"));
    return body;
  }

  Node Block(std::initializer_list<std::string_view> ends) {
    Accept(":");
    Close();
    return Statements(ends);
  }

  // A block that `break` cannot leave.
  Node ClosedBlock(std::string_view end) {
    const int loops = std::exchange(loops_, 0);
    Node body = Block({end});
    loops_ = loops;
    Next();
    return body;
  }

  Node Statement() {
    const std::string word = ExpectName();
    if (word == "if") return If();
    if (word == "for") return For();
    if (word == "set") return Set();
    if (word == "macro") return Macro();
    if (word == "with") return With();
    if (word == "filter")
      return Make(Kind::kOutput, "", Captured(Filter(Make(Kind::kCapture)), "endfilter"));
    // transformers' mark around the assistant's words, for training.
    if (word == "generation") return Make(Kind::kScope, "", ClosedBlock("endgeneration"));
    if (word != "break" && word != "continue")
      Fail("`", word, "` is not a tag that can stand here");
    if (loops_ == 0) Fail("`", word, "` is outside a loop");
    return Make(word == "break" ? Kind::kBreak : Kind::kContinue);
  }

  Node If() {
    Node node = Make(Kind::kIf);
    do {
      Adopt(node, Tuple(/*conditionals=*/false));
      Adopt(node, Block({"elif", "else", "endif"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      Adopt(node, Literal(true));
      Adopt(node, Block({"endif"}));
    }
    Next();
    return node;
  }

  Node For() {
    Node node = Make(Kind::kFor, "", Target());
    Expect("in");
    Adopt(node, Tuple(/*conditionals=*/false));
    Adopt(node, Accept("if") ? Expression() : Node());
    ++loops_;
    Adopt(node, Block({"else", "endfor"}));
    --loops_;
    Adopt(node, Accept("else") ? Block({"endfor"}) : Make(Kind::kBody));
    Next();
    return node;
  }

  Node Target() {
    const Level level = Descend();
    Node tuple = Make(Kind::kTuple);
    do {
      if (Accept("(")) {
        Adopt(tuple, Target());
        Expect(")");
      } else {
        Node name = Make(Kind::kName, ExpectName());
        Adopt(tuple, Accept(".") ? Make(Kind::kAttribute, ExpectName(), std::move(name))
                                 : std::move(name));
      }
    } while (Accept(","));
    return std::move(tuple.children.size() == 1 ? tuple.children[0] : tuple);
  }

  Node Set() {
    Node node = Make(Kind::kSet, "", Target());
    Adopt(node, Accept("=") ? Tuple() : Captured(Make(Kind::kCapture), "endset"));
    return node;
  }

  // Reads any more filters of `chain`, and then the block that its kCapture stands for.
  Node Captured(Node chain, std::string_view end) {
    while (Accept("|")) chain = Filter(std::move(chain));
    Fill(chain, ClosedBlock(end));
    return chain;
  }

  static void Fill(Node& chain, Node body) {
    if (chain.kind == Kind::kCapture) return Adopt(chain, std::move(body));
    Fill(chain.children[0], std::move(body));
    chain.depth = std::max(chain.depth, chain[0].depth + 1);
    if (chain.depth > kMaxDepth) Fail("nesting is deeper than ", kMaxDepth, " levels");
  }

  Node With() {
    Node body = Make(Kind::kBody);
    while (Peek().kind != Token::Kind::kClose) {
      Node set = Make(Kind::kSet, "", Target());
      Expect("=");
      Adopt(set, Expression());
      Adopt(body, std::move(set));
      Accept(",");
    }
    Adopt(body, Block({"endwith"}));
    Next();
    return Make(Kind::kScope, "", std::move(body));
  }

  Node Macro() {
    Node node = Make(Kind::kMacro, ExpectName(), Node());
    Expect("(");
    while (!Accept(")")) {
      std::string name = ExpectName();
      Adopt(node, Make(Kind::kKeyword, std::move(name), Accept("=") ? Expression() : Node()));
      if (!At(")")) Expect(",");
    }
    Adopt(node, ClosedBlock("endmacro"));
    std::swap(node.children.front(), node.children.back());
    node.children.pop_back();
    return node;
  }

  int loops_ = 0;
};

}  // namespace

Node Parse(std::string_view source) { return Parser(source).Run(); }

}  // namespace shardwell::jinja
