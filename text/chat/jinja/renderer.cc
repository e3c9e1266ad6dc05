// A tree-walking interpreter for templates. syntax.h gives the meaning of each node's children.
#include "text/chat/jinja/renderer.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <span>

#include "absl/time/clock.h"
#include "base/utf8.h"
#include "text/chat/jinja/filters.h"
#include "text/chat/jinja/operators.h"
#include "text/chat/jinja/print.h"

namespace shardwell::jinja {
namespace {

using Kind = Node::Kind;

// The most nodes that may be in evaluation at once, across all macro calls. It bounds the stack.
constexpr int kMaxOpenNodes = 8 * kMaxDepth;

// The variables of one block. A macro holds its defining scope weakly, since the scope holds the
// macro.
struct Scope {
  std::shared_ptr<Scope> parent;
  absl::flat_hash_map<std::string_view, Value> names;
};
using ScopePtr = std::shared_ptr<Scope>;

ScopePtr NewChildScope(ScopePtr parent) { return std::make_shared<Scope>(std::move(parent)); }

Value BuiltinRange(const Arguments& args) {
  const bool has_start = args.positional.size() > 1;
  const auto bound = [](const Value& value) {
    return std::clamp<Int>(value.AsInt(), INT64_MIN, INT64_MAX);
  };
  const Int stop = bound(args.Get(has_start ? 1 : 0));
  const Int step = bound(args.Get(2, {}, Int{1}));
  if (step == 0) Fail("a range's step cannot be 0");
  constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.
  List numbers;
  for (Int i = has_start ? bound(args.Get(0)) : 0; step > 0 ? i < stop : i > stop; i += step) {
    if (numbers.size() == kMaxRange) Fail("a range is longer than ", kMaxRange);
    numbers.emplace_back(i);
  }
  return numbers;
}

Value BuiltinDict(const Arguments& args) {
  Pairs pairs;
  const Value base = args.Get(0);
  const Value items = base.pairs() != nullptr ? PairsOf(base) : base.Items();
  for (const Value& pair : *items.list())
    pairs.emplace_back(GetItem(pair, Int{0}), GetItem(pair, Int{1}));
  for (const auto& [name, value] : args.named) pairs.emplace_back(std::string(name), value);
  return pairs;
}

// Evaluates a unary + or -. A float is added to or subtracted from -0.0, which gets the sign of a
// zero right.
Value ApplySign(std::string_view sign, const Value& number) {
  return ApplyOperator(number.is_float() ? Value(-0.0) : Value(Int{0}), sign, number);
}

Value BuiltinStrftimeNow(const Arguments& args) {
  const std::string format = args.Get(0, "format").AsText();
  if (format.size() > 256) Fail("the format of `strftime_now` is longer than 256 bytes");
  SpendSteps(256);
  return ToValidUtf8(absl::FormatTime(format, absl::Now(), absl::LocalTimeZone()));
}

// Holds the state of one rendering. `variables` must outlive it.
class Renderer {
 public:
  explicit Renderer(const Value& variables) : variables_(variables) {
    root_->parent = NewChildScope(nullptr);
    root_->parent->names = {
        {"range", Value::FromFunction(BuiltinRange)},
        {"dict", Value::FromFunction(BuiltinDict)},
        {"strftime_now", Value::FromFunction(BuiltinStrftimeNow)},
        {"namespace",
         Value::FromFunction([this](const Arguments& args) { return NewNamespace(args); })},
        {"raise_exception", Value::FromFunction([](const Arguments& args) -> Value {
           Fail(Str(args.Get(0, "message")));
         })}};
    for (const auto& [name, value] : *variables_.pairs())
      root_->parent->names[name.AsText()] = value;
  }

  std::string Run(const Node& body) {
    Execute(body, root_);
    return std::move(out_);
  }

 private:
  // Says how execution continues after a statement.
  enum class Flow : uint8_t { kNormal, kBreak, kContinue };

  // A namespace lives until the rendering ends, so each new attribute stays charged until then.
  void SetNamespaceAttribute(Namespace& ns, const std::string& name, Value value) {
    SpendOnText(name.size());
    if (ns.insert_or_assign(name, std::move(value)).second)
      charges_.emplace_back(4 * sizeof(Value) + name.size());
  }

  Value NewNamespace(const Arguments& arguments) {
    charges_.emplace_back(2 * sizeof(Namespace));
    Namespace& ns = namespaces_.emplace_back();
    const Value dict = BuiltinDict(arguments);
    for (const auto& [name, value] : *dict.pairs()) SetNamespaceAttribute(ns, name.AsText(), value);
    return &ns;
  }

  // Executes `body` and returns its output as a string. Meanwhile the enclosing output is set
  // aside, and counts against the memory limit.
  Value Capture(const Node& body, const ScopePtr& scope) {
    const MemoryCharge waiting(out_.size());
    std::string outer = std::exchange(out_, {});
    Execute(body, scope);
    return std::exchange(out_, std::move(outer));
  }

  // Executes a statement, and adds its line to any error that has none.
  Flow Execute(const Node& node, const ScopePtr& scope) {
    try {
      SpendSteps();
      const DepthGuard level(open_nodes_, kMaxOpenNodes);
      return ExecuteStatement(node, scope);
    } catch (Error& error) {
      if (error.line == 0) error.line = node.line;
      throw;
    }
  }

  Flow ExecuteStatement(const Node& node, const ScopePtr& scope) {
    switch (node.kind) {
      case Kind::kBody:
        for (const Node& statement : node.children) {
          if (const Flow flow = Execute(statement, scope); flow != Flow::kNormal) return flow;
        }
        return Flow::kNormal;
      case Kind::kScope:
        return Execute(node[0], NewChildScope(scope));
      case Kind::kOutput: {
        const std::string text = Str(Evaluate(node[0], scope));
        Append(text, out_);
        return Flow::kNormal;
      }
      case Kind::kIf:
        for (size_t i = 0; i < node.children.size(); i += 2) {
          if (Evaluate(node[i], scope).truthy()) return Execute(node[i + 1], scope);
        }
        return Flow::kNormal;
      case Kind::kFor:
        return ExecuteFor(node, scope);
      case Kind::kSet:
        Assign(node[0], Evaluate(node[1], scope), scope);
        return Flow::kNormal;
      case Kind::kMacro:
        scope->names[node.name] = Value::FromFunction(
            [this, &node, defining_scope = std::weak_ptr(scope)](const Arguments& arguments) {
              return CallMacro(
                  node, arguments,
                  NewChildScope(defining_scope.expired() ? root_ : defining_scope.lock()));
            });
        return Flow::kNormal;
      default:
        return node.kind == Kind::kBreak ? Flow::kBreak : Flow::kContinue;
    }
  }

  // Assigns to a name or a namespace's attribute, or unpacks `value` into a tuple of targets.
  void Assign(const Node& target, Value value, const ScopePtr& scope) {
    SpendSteps();
    if (target.kind == Kind::kName) {
      scope->names[target.name] = std::move(value);
    } else if (target.kind == Kind::kAttribute) {
      const Value object = Evaluate(target[0], scope);
      if (object.as_namespace() == nullptr) object.FailOperation("set an attribute of");
      SetNamespaceAttribute(*object.as_namespace(), target.name, std::move(value));
    } else {
      const Value items = value.Items();
      if (items.list()->size() != target.children.size()) {
        Fail("cannot unpack ", items.list()->size(), " values into ", target.children.size());
      }
      for (size_t i = 0; i < target.children.size(); ++i)
        Assign(target[i], (*items.list())[i], scope);
    }
  }

  // Each iteration has a scope of its own, so it does not see what the previous one set.
  Flow ExecuteFor(const Node& node, const ScopePtr& scope) {
    const auto scope_for = [&](const Value& item) {
      ScopePtr iteration = NewChildScope(scope);
      Assign(node[0], item, iteration);
      return iteration;
    };
    Value items = Evaluate(node[1], scope).Items();
    if (node[2].present()) {
      List kept;
      for (const Value& item : *items.list()) {
        if (Evaluate(node[2], scope_for(item)).truthy()) kept.push_back(item);
      }
      items = std::move(kept);
    }
    if (items.list()->empty()) return Execute(node[4], NewChildScope(scope));
    for (size_t i = 0; i < items.list()->size(); ++i) {
      const ScopePtr iteration = scope_for((*items.list())[i]);
      iteration->names["loop"] = Value::LoopOver(items, i);
      if (Execute(node[3], iteration) == Flow::kBreak) break;
    }
    return Flow::kNormal;
  }

  // Binds the arguments in `scope`, which is new for this call, and returns the macro's output.
  Value CallMacro(const Node& macro, const Arguments& arguments, const ScopePtr& scope) {
    const DepthGuard level(open_macros_, kMaxDepth);
    const auto parameters = std::span(macro.children).subspan(1);
    if (arguments.positional.size() > parameters.size())
      Fail("`", macro.name, "` is given too many arguments");
    SpendSteps(parameters.size() * (1 + arguments.named.size()));
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Node& parameter = parameters[i];
      const bool given =
          i < arguments.positional.size() ||
          std::ranges::any_of(
              arguments.named, [&](const auto& pair) { return pair.first == parameter.name; });
      Value value = given ? arguments.Get(i, parameter.name) : Evaluate(parameter[0], scope);
      scope->names[parameter.name] = std::move(value);
    }
    return Capture(macro[0], scope);
  }

  Value Evaluate(const Node& node, const ScopePtr& scope) {
    SpendSteps(1 + node.name.size() / kBytesPerStep);
    const DepthGuard level(open_nodes_, kMaxOpenNodes);
    switch (node.kind) {
      case Kind::kNothing:
      case Kind::kLiteral:
        return node.literal;
      case Kind::kName:
        for (const Scope* at = scope.get(); at != nullptr; at = at->parent.get()) {
          if (const auto it = at->names.find(node.name); it != at->names.end()) return it->second;
        }
        return Undefined{node.name};
      case Kind::kAttribute:
        return GetAttribute(Evaluate(node[0], scope), node.name);
      case Kind::kNot:
        return !Evaluate(node[0], scope).truthy();
      case Kind::kSign:
        return ApplySign(node.name, Evaluate(node[0], scope));
      case Kind::kConditional:
        return Evaluate(node[Evaluate(node[0], scope).truthy() ? 1 : 2], scope);
      case Kind::kCapture:
        return Capture(node[0], NewChildScope(scope));
      case Kind::kAnd:
      case Kind::kOr:
      case Kind::kOperations:
      case Kind::kComparisons:
        return EvaluateChain(node, scope);
      case Kind::kCall:
      case Kind::kFilter:
      case Kind::kTest:
        return EvaluateCall(node, scope);
      default:
        return EvaluateFromChildren(node, scope);
    }
  }

  // Evaluates a chain of operators from left to right. Comparisons, `and` and `or` short-circuit.
  Value EvaluateChain(const Node& node, const ScopePtr& scope) {
    Value left = Evaluate(node[0], scope);
    for (const Node& operand : std::span(node.children).subspan(1)) {
      if (node.kind == Kind::kOperations) {
        left = ApplyOperator(left, operand.name, Evaluate(operand[0], scope));
      } else if (node.kind == Kind::kComparisons) {
        Value right = Evaluate(operand[0], scope);
        if (!ApplyComparison(left, operand.name, right)) return false;
        left = std::move(right);
      } else if (left.truthy() != (node.kind == Kind::kOr)) {
        left = Evaluate(operand, scope);
      }
    }
    return node.kind == Kind::kComparisons ? Value(true) : left;
  }

  // Evaluates a call, a filter or a test.
  Value EvaluateCall(const Node& node, const ScopePtr& scope) {
    const Value subject = Evaluate(node[0], scope);
    Arguments arguments;
    // This keeps each spread dict alive, since `arguments.named` points to its keys.
    List spread;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == Kind::kKeyword) {
        arguments.named.emplace_back(argument.name, Evaluate(argument[0], scope));
      } else if (argument.kind == Kind::kSpread) {
        Spread(spread.emplace_back(Evaluate(argument[0], scope)), arguments);
      } else {
        arguments.positional.push_back(Evaluate(argument, scope));
      }
    }
    if (node.kind == Kind::kFilter) return ApplyFilter(node.name, subject, arguments);
    if (node.kind == Kind::kTest) return ApplyTest(node.name, subject, arguments);
    if (subject.function() == nullptr) subject.FailOperation("call");
    return (*subject.function())(arguments);
  }

  // Appends the arguments that `*values` or `**values` stands for.
  static void Spread(const Value& values, Arguments& arguments) {
    constexpr size_t kMaxArguments = 256;
    if (arguments.positional.size() + arguments.named.size() + Length(values) > kMaxArguments) {
      Fail("a call has more than ", kMaxArguments, " arguments");
    }
    if (values.pairs() != nullptr) {
      for (const auto& [name, value] : *values.pairs())
        arguments.named.emplace_back(name.AsText(), value);
    } else {
      const Value items = values.Items();
      std::ranges::copy(*items.list(), std::back_inserter(arguments.positional));
    }
  }

  // Evaluates a subscript, slice, list, tuple or dict, each of which needs all its children's
  // values.
  Value EvaluateFromChildren(const Node& node, const ScopePtr& scope) {
    List parts;
    parts.reserve(node.children.size());
    for (const Node& child : node.children) parts.push_back(Evaluate(child, scope));
    if (node.kind == Kind::kItem) {
      const Value item = GetItem(parts[0], parts[1]);
      const std::string* key = node[1].literal.text();
      return item.undefined() && key != nullptr ? Undefined{*key} : item;
    }
    if (node.kind == Kind::kSlice) return Slice(parts[0], parts[1], parts[2], parts[3]);
    if (node.kind != Kind::kDict)
      return {std::move(parts), node.kind == Kind::kTuple ? ListKind::kTuple : ListKind::kList};
    Pairs pairs;
    for (size_t i = 0; i < parts.size(); i += 2) pairs.emplace_back(parts[i], parts[i + 1]);
    return pairs;
  }

  // The budget comes first so that it outlives every value that is charged to it.
  const Budget budget_;
  const Value& variables_;
  std::deque<Namespace> namespaces_;
  std::deque<MemoryCharge> charges_;
  const ScopePtr root_ = NewChildScope(nullptr);
  std::string out_;
  int open_nodes_ = 0;
  int open_macros_ = 0;
};

}  // namespace

std::string Render(const Node& body, const Value& variables) {
  return Renderer(variables).Run(body);
}

}  // namespace shardwell::jinja
