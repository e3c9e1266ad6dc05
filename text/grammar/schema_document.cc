// Indexes a schema once, and resolves references by JSON pointer, anchor or id.
#include "text/grammar/schema_document.h"

#include <charconv>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/utf8.h"

namespace shardwell::grammar {
namespace {

constexpr size_t kMaxQuotedBytes = 200;

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const bool is_escape =
        text[i] == '%' && i + 3 <= text.size() &&
        std::from_chars(&text[i + 1], text.data() + i + 3, byte, 16).ptr == text.data() + i + 3;
    decoded += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

}  // namespace

absl::StatusOr<std::unique_ptr<SchemaDocument>> SchemaDocument::Parse(std::string_view text) {
  ASSIGN_OR_RETURN(Json root, ParseJson(text, {.keep_long_integers = true}));
  if (!root.is_object()) return Invalid("a schema must be a JSON object");
  std::unique_ptr<SchemaDocument> document(new SchemaDocument(std::move(root)));
  document->Index(document->root_, {nullptr, "", &document->root_});
  return document;
}

void SchemaDocument::Index(const Json& value, Place place) {
  if (!value.is_structured()) return;
  // Draft 4 has `id`, and until draft 2019-09 an id that starts with # was an anchor.
  for (const char* keyword : {"$id", "id"}) {
    const Json& id = MemberOrNull(value, keyword);
    if (!id.is_string() || id.get_string().empty()) continue;
    std::string_view name = id.get_string();
    if (absl::ConsumePrefix(&name, "#")) {
      anchors_.emplace(std::pair(place.resource, name), &value);
    } else {
      resources_.emplace(absl::StripSuffix(name, "#"), &value);
      place.resource = &value;
    }
  }
  for (const char* keyword : {"$anchor", "$dynamicAnchor"}) {
    const Json& anchor = MemberOrNull(value, keyword);
    if (anchor.is_string())
      anchors_.emplace(std::pair(place.resource, anchor.get_string().subview()), &value);
  }
  if (value.is_object()) {
    for (const auto& member : value.get_object())
      Index(member.value(), {&value, std::string(member.key()), place.resource});
  } else {
    int index = 0;
    for (const Json& element : value.get_array())
      Index(element, {&value, absl::StrCat(index++), place.resource});
  }
  places_.emplace(&value, std::move(place));
}

absl::StatusOr<const Json*> SchemaDocument::Resolve(const Json& from,
                                                    std::string_view reference) const {
  const std::string quoted = ToValidUtf8(reference.substr(0, kMaxQuotedBytes));
  const std::string_view id = reference.substr(0, reference.find('#'));
  const std::string fragment = PercentDecode(absl::StripPrefix(reference.substr(id.size()), "#"));
  if (!id.empty() && !resources_.contains(id))
    return Invalid("must point into the schema, and ", quoted, " does not");
  // Many schemas give their parts ids, and yet point from the root.
  for (const Json* base : {id.empty() ? places_.at(&from).resource : resources_.at(id), &root_}) {
    if (const auto anchor = anchors_.find({base, fragment});
        anchor != anchors_.end() && !fragment.empty())
      return anchor->second;
    boost::system::error_code error;
    if (const Json* target = base->find_pointer(fragment, error)) return target;
    if (!id.empty()) break;
  }
  return Invalid("names ", quoted, ", which the schema lacks");
}

std::string SchemaDocument::PathOf(const Json& value) const {
  std::string path;
  for (auto place = places_.find(&value); place != places_.end() && place->second.parent != nullptr;
       place = places_.find(place->second.parent)) {
    const std::string step = ToValidUtf8(place->second.step.substr(0, kMaxQuotedBytes));
    path.insert(0, "/" + absl::StrReplaceAll(step, {{"~", "~0"}, {"/", "~1"}}));
  }
  return "#" + path;
}

}  // namespace shardwell::grammar
