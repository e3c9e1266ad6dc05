// The syntax tree of a Jinja template, and the function that parses one.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_SYNTAX_H_
#define SHARDWELL_TEXT_CHAT_JINJA_SYNTAX_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// An expression or a statement.
struct Node {
  // The comment beside each kind lists the node's children in order. An optional child that the
  // template omits is a kNothing node.
  enum class Kind : uint8_t {
    kNothing,
    kLiteral,
    kName,
    kList,         // Items.
    kTuple,        // Items.
    kDict,         // Key, value, key, value...
    kAttribute,    // Object.
    kItem,         // Object, key.
    kSlice,        // Object, start, stop, step.
    kCall,         // Function, arguments.
    kFilter,       // Subject, arguments.
    kTest,         // Subject, arguments.
    kKeyword,      // The value of a named argument, or the default of a parameter.
    kSpread,       // A list or a dict of arguments.
    kNot,          // Operand.
    kSign,         // Operand.
    kOperations,   // The first operand, and a kOperand for each other.
    kComparisons,  // The first operand, and a kOperand for each other.
    kOperand,      // Operand. Its name is the operator.
    kAnd,          // Operands.
    kOr,           // Operands.
    kConditional,  // Condition, then, else.
    kCapture,      // A body, whose output is the value.

    kBody,    // Statements.
    kScope,   // Body.
    kOutput,  // Expression.
    kIf,      // Condition, body, condition, body...
    kFor,     // Target, items, condition, body, else.
    kSet,     // Target, value.
    kMacro,   // Body, and a kKeyword for each parameter.
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kNothing;
  int line = 0;
  // The height of the tree below this node.
  int depth = 0;
  // The name of a variable, attribute, filter, test, keyword or macro, or an operator's symbol.
  std::string name;
  Value literal;
  std::vector<Node> children;

  bool present() const { return kind != Kind::kNothing; }
  const Node& operator[](size_t child) const { return children[child]; }
};

// Parses a template into a kBody node. Throws Error on bad syntax.
Node Parse(std::string_view source);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_SYNTAX_H_
