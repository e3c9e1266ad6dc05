// Builds a tree from the parser's events. yaml-cpp's own tree has no limits, and may have cycles.
#include "cli/launch/yaml_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <sstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "cli/words.h"

namespace shardwell {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;
// These three limits count each alias as a copy of what it names.
constexpr int kMaxDepth = 32;
constexpr size_t kMaxValues = 100'000;
constexpr size_t kMaxTextBytes = 4 << 20;

struct Node;
using NodePtr = std::shared_ptr<const Node>;

struct Node {
  enum class Kind : uint8_t { kNull, kPlain, kQuoted, kList, kMap };

  Kind kind = Kind::kNull;
  YAML::Mark mark;
  std::string text;
  // A list's items, or a mapping's keys and values in turn.
  std::vector<NodePtr> children;
  int depth = 0;
  size_t values = 1;
  size_t text_bytes = 0;
};
using Kind = Node::Kind;

[[noreturn]] void Fail(const YAML::Mark& mark, const std::string& cause) {
  throw YAML::ParserException(mark, cause);
}

// Builds the tree of one document, in which an alias shares the node that it names.
class TreeBuilder : public YAML::EventHandler {
 public:
  const NodePtr& root() const { return root_; }
  const YAML::Mark& last_scalar() const { return last_scalar_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Finish({.mark = mark}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    last_scalar_ = mark;
    const bool quoted = tag == "!" || tag == "tag:yaml.org,2002:str";
    if (!quoted && tag != "?" && !tag.starts_with("tag:yaml.org,2002:")) {
      Fail(mark, "tags are not supported; put a value that begins with ! in quotes");
    }
    if (!IsValidUtf8(value)) Fail(mark, "the text is not UTF-8; save the file as UTF-8");
    Finish({.kind = quoted ? Kind::kQuoted : Kind::kPlain,
            .mark = mark,
            .text = value,
            .text_bytes = value.size()},
           anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto named = anchors_.find(anchor);
    if (named == anchors_.end()) Fail(mark, "an alias is inside the value that it names");
    Attach(named->second, mark);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(Kind::kList, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(Kind::kMap, mark, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  void Open(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    CheckDepth(1, mark);
    open_.emplace_back(Node{.kind = kind, .mark = mark, .depth = 1}, anchor);
  }

  void Close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    Finish(std::move(node), anchor);
  }

  void Finish(Node node, YAML::anchor_t anchor) {
    const NodePtr finished = std::make_shared<const Node>(std::move(node));
    if (anchor != YAML::NullAnchor) anchors_[anchor] = finished;
    Attach(finished, finished->mark);
  }

  void Attach(const NodePtr& node, const YAML::Mark& mark) {
    if (open_.empty()) {
      root_ = node;
      return;
    }
    CheckDepth(node->depth, mark);
    Node& parent = open_.back().first;
    parent.children.push_back(node);
    parent.depth = std::max(parent.depth, node->depth + 1);
    parent.values += node->values;
    parent.text_bytes += node->text_bytes;
    if (parent.values > kMaxValues || parent.text_bytes > kMaxTextBytes) {
      Fail(mark, absl::StrCat("with its aliases expanded, the file exceeds the limit of ",
                              kMaxValues, " values or ", kMaxTextBytes >> 20, " MiB of text"));
    }
  }

  void CheckDepth(int added, const YAML::Mark& mark) const {
    if (static_cast<int>(open_.size()) + added <= kMaxDepth) return;
    Fail(mark, absl::StrCat("values are nested beyond the limit of ", kMaxDepth, " levels"));
  }

  // The lists and mappings that have not ended yet, outermost first, each with its anchor.
  std::vector<std::pair<Node, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, NodePtr> anchors_;
  NodePtr root_;
  YAML::Mark last_scalar_;
};

// Returns a mapping's keys and values, where a later one overrides an earlier one. So those that
// the key "<<" merges in come first, in the reverse of their order.
std::vector<std::pair<NodePtr, NodePtr>> Members(const Node& map) {
  std::vector<std::pair<NodePtr, NodePtr>> merged;
  std::vector<std::pair<NodePtr, NodePtr>> own;
  for (size_t i = 0; i + 1 < map.children.size(); i += 2) {
    const NodePtr& key = map.children[i];
    const NodePtr& value = map.children[i + 1];
    if (key->kind != Kind::kPlain && key->kind != Kind::kQuoted)
      Fail(key->mark, "a key must be text");
    if (key->kind == Kind::kQuoted || key->text != "<<") {
      own.emplace_back(key, value);
      continue;
    }
    const std::vector<NodePtr> sources =
        value->kind == Kind::kList ? value->children : std::vector{value};
    for (const NodePtr& source : std::views::reverse(sources)) {
      if (source->kind != Kind::kMap) Fail(key->mark, "<< needs a mapping, or a list of them");
      std::ranges::move(Members(*source), std::back_inserter(merged));
    }
  }
  std::ranges::move(own, std::back_inserter(merged));
  return merged;
}

// An integer with a leading zero stays text, since YAML's versions disagree on its base.
Json PlainScalarToJson(const std::string& text) {
  if (const std::optional<bool> truth = ParseTruth(text)) return *truth;
  const bool looks_numeric =
      text.find_first_not_of("0123456789+-.eE_") == std::string::npos && !text.starts_with('_');
  const bool leading_zero = text.size() > 1 && text[0] == '0' && absl::ascii_isdigit(text[1]);
  if (looks_numeric && !leading_zero) {
    const std::string digits = absl::StrReplaceAll(text, {{"_", ""}});
    if (int64_t integer = 0; absl::SimpleAtoi(digits, &integer)) return integer;
    if (double real = 0; absl::SimpleAtod(digits, &real) && std::isfinite(real)) return real;
  }
  return Json(std::string_view(text));
}

Json ToJson(const Node& node) {
  if (node.kind == Kind::kPlain) return PlainScalarToJson(node.text);
  if (node.kind == Kind::kQuoted) return Json(std::string_view(node.text));
  if (node.kind == Kind::kList) {
    JsonArray list;
    for (const NodePtr& item : node.children) list.push_back(ToJson(*item));
    return list;
  }
  if (node.kind == Kind::kNull) return nullptr;
  JsonObject object;
  for (const auto& [key, value] : Members(node)) object[key->text] = ToJson(*value);
  return object;
}

std::string ToText(const Node& node) {
  const bool is_collection = node.kind == Kind::kList || node.kind == Kind::kMap;
  return is_collection ? DumpJsonAsParsed(ToJson(node)) : node.text;
}

// yaml-cpp lets a quote run to the end of a file that ends with a line break, which would swallow
// all later keys. It does notice once a comment follows, which must be in the file's encoding.
bool EndsInsideQuotes(const std::string& text) {
  std::string comment = "\n#";
  if (text.starts_with("\xFF\xFE")) comment = {'\n', 0, '#', 0};
  if (text.starts_with("\xFE\xFF")) comment = {0, '\n', 0, '#'};
  std::istringstream stream(text + comment);
  TreeBuilder builder;
  try {
    YAML::Parser parser(stream);
    parser.HandleNextDocument(builder);
  } catch (const YAML::ParserException& error) {
    return error.msg == YAML::ErrorMsg::EOF_IN_SCALAR;
  }
  return false;
}

// Returns the root of the text's only document, or null if it has none.
NodePtr Parse(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  TreeBuilder first;
  TreeBuilder second;
  if (parser.HandleNextDocument(first) && parser.HandleNextDocument(second) &&
      (second.root()->kind != Kind::kNull || static_cast<bool>(parser))) {
    Fail(second.root()->mark,
         "only one document is allowed; check for a --- or a wrong indentation");
  }
  if (EndsInsideQuotes(text)) Fail(first.last_scalar(), "a quote is not closed");
  return first.root();
}

std::vector<YamlEntry> ToEntries(const NodePtr& root, const std::string& path) {
  std::vector<YamlEntry> entries;
  if (root == nullptr || root->kind == Kind::kNull) return entries;
  if (root->kind != Kind::kMap) Fail(root->mark, "expected lines like `port: 8000`");
  std::map<std::string, size_t> indexes;
  for (const auto& [key, value] : Members(*root)) {
    const auto [index, is_new] = indexes.try_emplace(key->text, entries.size());
    YamlEntry& entry = is_new ? entries.emplace_back() : entries[index->second];
    entry.key = key->text;
    entry.place = absl::StrCat(path, ":", key->mark.line + 1);
    entry.value = ToJson(*value);
    entry.texts.clear();
    if (value->kind == Kind::kList) {
      for (const NodePtr& item : value->children) entry.texts.push_back(ToText(*item));
    } else {
      entry.texts.push_back(ToText(*value));
    }
  }
  return entries;
}

// Returns a remark on what is the likely cause of a syntax error, and is hard to see in an editor.
std::string_view LikelyCause(const std::string& text) {
  if (absl::StrContains(text, "\n\t"))
    return "; a line is indented with a tab, where YAML needs spaces";
  if (absl::StrContains(text, "\u00A0"))
    return "; the file has a no-break space in place of a space";
  if (text.starts_with("```")) return "; remove the Markdown fence around the text";
  if (absl::StrContains(text, '\r') && !absl::StrContains(text, '\n')) {
    return "; the lines end with CR alone, so save the file with LF or CRLF";
  }
  return "";
}

}  // namespace

absl::StatusOr<std::vector<YamlEntry>> ReadYamlFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  try {
    return ToEntries(Parse(text), path);
  } catch (const YAML::Exception& error) {
    // Where one of the library's messages quotes the file, it does so after a colon.
    return Invalid(path, ":", error.mark.line + 1, ": ", error.msg.substr(0, error.msg.find(": ")),
                   LikelyCause(text));
  }
}

}  // namespace shardwell
