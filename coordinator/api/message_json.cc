// Walks a message by reflection.
#include "coordinator/api/message_json.h"

#include <string>

#include "absl/strings/escaping.h"

namespace shardwell {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Converts the value of a field. `index` selects an element of a repeated field, and is -1 for a
// singular one.
Json FieldToJson(const Message& message, const FieldDescriptor* field, int index) {
  const auto& reflection = *message.GetReflection();
  const bool singular = index < 0;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return singular ? reflection.GetInt32(message, field)
                      : reflection.GetRepeatedInt32(message, field, index);
    case FieldDescriptor::CPPTYPE_INT64:
      return singular ? reflection.GetInt64(message, field)
                      : reflection.GetRepeatedInt64(message, field, index);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return MessageToJson(singular ? reflection.GetMessage(message, field)
                                    : reflection.GetRepeatedMessage(message, field, index));
    // The API repeats no other type, and has no unsigned one.
    case FieldDescriptor::CPPTYPE_FLOAT:
      return reflection.GetFloat(message, field);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return reflection.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_ENUM:
      return Json(reflection.GetEnum(message, field)->name());
    default:
      const std::string text = reflection.GetString(message, field);
      return Json(field->type() == FieldDescriptor::TYPE_BYTES ? absl::Base64Escape(text) : text);
  }
}

}  // namespace

Json MessageToJson(const Message& message) {
  const auto& reflection = *message.GetReflection();
  JsonObject object;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    Json& value = object[field->name()];
    if (field->is_repeated()) {
      JsonArray& elements = value.emplace_array();
      for (int j = 0; j < reflection.FieldSize(message, field); ++j)
        elements.push_back(FieldToJson(message, field, j));
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      value = FieldToJson(message, field, -1);
    }
  }
  return object;
}

}  // namespace shardwell
