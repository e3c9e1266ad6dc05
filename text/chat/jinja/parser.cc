// The half of the Jinja parser that reads statements.
#include <algorithm>
#include <initializer_list>

#include "text/chat/jinja/expression_parser.h"
#include "text/chat/jinja/syntax.h"

namespace shardwell::jinja {
namespace {

using Kind = Node::Kind;

// Parses a whole template. Each statement's function starts after the tag's keyword, and stops
// before the end of the statement's last tag.
class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(Lex(source)) {}

  Node Run() {
    try {
      return ParseStatements({});
    } catch (Error& error) {
      error.line = Peek().line;
      throw;
    }
  }

 private:
  void ExpectTagEnd() {
    if (Peek().kind != Token::Kind::kClose) FailExpected("the end of the tag");
    Next();
  }

  // Parses statements up to a tag whose keyword is one of `ends`, and stops before that keyword. If
  // `ends` is empty, parses to the end of the template.
  Node ParseStatements(std::initializer_list<std::string_view> ends) {
    const DepthGuard level = EnterNesting();
    Node body = MakeNode(Kind::kBody);
    while (Peek().kind != Token::Kind::kEnd) {
      const Token& token = Next();
      if (token.kind == Token::Kind::kData) {
        AddChild(body, MakeNode(Kind::kOutput, "", MakeLiteral(token.text)));
        continue;
      }
      const bool is_output = token.kind == Token::Kind::kOutput;
      if (!is_output && std::ranges::any_of(ends, [this](auto end) { return At(end); }))
        return body;
      Node statement = is_output ? MakeNode(Kind::kOutput, "", ParseTuple()) : ParseStatement();
      statement.line = token.line;
      AddChild(body, std::move(statement));
      ExpectTagEnd();
    }
    if (ends.size() > 0) FailExpected(absl::StrCat("`", *std::prev(ends.end()), "`"));
    return body;
  }

  // Consumes the end of the current tag, and then parses like ParseStatements.
  Node ParseBlock(std::initializer_list<std::string_view> ends) {
    Accept(":");
    ExpectTagEnd();
    return ParseStatements(ends);
  }

  // Parses a block that `break` and `continue` cannot leave, and consumes the keyword `end`.
  Node ParseIsolatedBlock(std::string_view end) {
    const int loops = std::exchange(loop_depth_, 0);
    Node body = ParseBlock({end});
    loop_depth_ = loops;
    Next();
    return body;
  }

  Node ParseStatement() {
    const std::string word = ExpectName();
    if (word == "if") return ParseIf();
    if (word == "for") return ParseFor();
    if (word == "set") return ParseSet();
    if (word == "macro") return ParseMacro();
    if (word == "with") return ParseWith();
    if (word == "filter")
      return MakeNode(Kind::kOutput, "",
                      ParseCapturedBlock(ParseFilter(MakeNode(Kind::kCapture)), "endfilter"));
    // transformers uses this tag to mark the assistant's text for training. Its body renders as
    // usual.
    if (word == "generation")
      return MakeNode(Kind::kScope, "", ParseIsolatedBlock("endgeneration"));
    if (word != "break" && word != "continue")
      Fail("`", word, "` is not a tag that can stand here");
    if (loop_depth_ == 0) Fail("`", word, "` is outside a loop");
    return MakeNode(word == "break" ? Kind::kBreak : Kind::kContinue);
  }

  Node ParseIf() {
    Node node = MakeNode(Kind::kIf);
    do {
      AddChild(node, ParseTuple(/*allow_conditionals=*/false));
      AddChild(node, ParseBlock({"elif", "else", "endif"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      AddChild(node, MakeLiteral(true));
      AddChild(node, ParseBlock({"endif"}));
    }
    Next();
    return node;
  }

  Node ParseFor() {
    Node node = MakeNode(Kind::kFor, "", ParseTarget());
    Expect("in");
    AddChild(node, ParseTuple(/*allow_conditionals=*/false));
    AddChild(node, Accept("if") ? ParseExpression() : Node());
    ++loop_depth_;
    AddChild(node, ParseBlock({"else", "endfor"}));
    --loop_depth_;
    AddChild(node, Accept("else") ? ParseBlock({"endfor"}) : MakeNode(Kind::kBody));
    Next();
    return node;
  }

  // Parses what `for`, `set` or `with` assigns to: a name, a namespace's attribute, or a tuple of
  // targets.
  Node ParseTarget() {
    const DepthGuard level = EnterNesting();
    Node tuple = MakeNode(Kind::kTuple);
    do {
      if (Accept("(")) {
        AddChild(tuple, ParseTarget());
        Expect(")");
      } else {
        Node name = MakeNode(Kind::kName, ExpectName());
        AddChild(tuple, Accept(".") ? MakeNode(Kind::kAttribute, ExpectName(), std::move(name))
                                    : std::move(name));
      }
    } while (Accept(","));
    return std::move(tuple.children.size() == 1 ? tuple.children[0] : tuple);
  }

  Node ParseSet() {
    Node node = MakeNode(Kind::kSet, "", ParseTarget());
    AddChild(node,
             Accept("=") ? ParseTuple() : ParseCapturedBlock(MakeNode(Kind::kCapture), "endset"));
    return node;
  }

  // Parses any further filters on `chain`, and then the block whose output they filter.
  Node ParseCapturedBlock(Node chain, std::string_view end) {
    while (Accept("|")) chain = ParseFilter(std::move(chain));
    SetCaptureBody(chain, ParseIsolatedBlock(end));
    return chain;
  }

  // Puts `body` into the kCapture node at the bottom of a chain of filters.
  static void SetCaptureBody(Node& chain, Node body) {
    if (chain.kind == Kind::kCapture) return AddChild(chain, std::move(body));
    SetCaptureBody(chain.children[0], std::move(body));
    chain.depth = std::max(chain.depth, chain[0].depth + 1);
    if (chain.depth > kMaxDepth) Fail("nesting is deeper than ", kMaxDepth, " levels");
  }

  Node ParseWith() {
    Node body = MakeNode(Kind::kBody);
    while (Peek().kind != Token::Kind::kClose) {
      Node set = MakeNode(Kind::kSet, "", ParseTarget());
      Expect("=");
      AddChild(set, ParseExpression());
      AddChild(body, std::move(set));
      Accept(",");
    }
    AddChild(body, ParseBlock({"endwith"}));
    Next();
    return MakeNode(Kind::kScope, "", std::move(body));
  }

  Node ParseMacro() {
    Node node = MakeNode(Kind::kMacro, ExpectName(), Node());
    Expect("(");
    while (!Accept(")")) {
      std::string name = ExpectName();
      AddChild(node,
               MakeNode(Kind::kKeyword, std::move(name), Accept("=") ? ParseExpression() : Node()));
      if (!At(")")) Expect(",");
    }
    AddChild(node, ParseIsolatedBlock("endmacro"));
    // The body is parsed last, and replaces the placeholder that is the first child.
    std::swap(node.children.front(), node.children.back());
    node.children.pop_back();
    return node;
  }

  // The number of enclosing loops that a `break` here could leave.
  int loop_depth_ = 0;
};

}  // namespace

Node Parse(std::string_view source) { return Parser(source).Run(); }

}  // namespace shardwell::jinja
