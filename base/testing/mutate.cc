// Implements Mutate with protobuf's reflection.
#include "base/testing/mutate.h"

#include <google/protobuf/reflection.h>

#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

namespace shardwell {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// One field of one message.
struct FieldRef {
  Message* message;
  const FieldDescriptor* field;
};

// Appends the fields of `message` and of the messages in it, except unset members of a oneof.
void ListFields(Message& message, std::vector<FieldRef>& fields) {
  const Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->real_containing_oneof() != nullptr && !reflection.HasField(message, field)) continue;
    fields.push_back({&message, field});
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    for (int j = 0; field->is_repeated() && j < reflection.FieldSize(message, field); ++j) {
      ListFields(*reflection.MutableRepeatedMessage(&message, field, j), fields);
    }
    if (!field->is_repeated() && reflection.HasField(message, field)) {
      ListFields(*reflection.MutableMessage(&message, field), fields);
    }
  }
}

// Returns a value that is either near `old` or an edge case of its type.
template <typename T>
T MutatedValue(const T& old, std::mt19937_64& random) {
  if constexpr (std::is_same_v<T, std::string>) {
    return std::array<T, 4>{"", "../../x", old + "\n", T(5000, 'a')}[random() % 4];
  } else if constexpr (std::is_same_v<T, bool>) {
    return !old;
  } else {
    using Limits = std::numeric_limits<T>;
    const std::array edges{T(-1), T(1), Limits::max(), Limits::lowest(), Limits::quiet_NaN()};
    const bool nudges = random() % 2 == 0 && old < Limits::max() / 2 && old >= Limits::lowest() / 2;
    return nudges ? old + T(random() % 41) - T(20) : edges[random() % edges.size()];
  }
}

// Changes a scalar field, or changes or adds one element of a repeated one.
template <typename T, typename Get, typename Set>
void MutateScalar(const FieldRef& target, Get get, Set set, std::mt19937_64& random) {
  const auto& [message, field] = target;
  const Reflection& reflection = *message->GetReflection();
  if (!field->is_repeated()) {
    return (reflection.*set)(message, field,
                             MutatedValue<T>((reflection.*get)(*message, field), random));
  }
  const auto values = reflection.GetMutableRepeatedFieldRef<T>(message, field);
  if (values.empty() || random() % 3 == 0) return values.Add(MutatedValue(T(), random));
  const auto index = static_cast<int>(random() % values.size());
  values.Set(index, MutatedValue<T>(values.Get(index), random));
}

// Makes a singular message field present and empty, or appends to a repeated one a copy of its
// first element, if it has any.
void AddMessage(const FieldRef& target) {
  const auto& [message, field] = target;
  const Reflection& reflection = *message->GetReflection();
  if (!field->is_repeated()) return reflection.MutableMessage(message, field)->Clear();
  Message* added = reflection.AddMessage(message, field);
  if (reflection.FieldSize(*message, field) > 1)
    added->CopyFrom(reflection.GetRepeatedMessage(*message, field, 0));
}

}  // namespace

void Mutate(Message& message, std::mt19937_64& random) {
  using R = Reflection;
  std::vector<FieldRef> fields;
  ListFields(message, fields);
  if (fields.empty()) return;
  const FieldRef target = fields[random() % fields.size()];
  const R& reflection = *target.message->GetReflection();
  if (random() % 8 == 0) return reflection.ClearField(target.message, target.field);
  if (target.field->is_repeated() && reflection.FieldSize(*target.message, target.field) > 0 &&
      random() % 4 == 0) {
    return reflection.RemoveLast(target.message, target.field);
  }
  using SetString = void (R::*)(Message*, const FieldDescriptor*, std::string) const;
  switch (target.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return MutateScalar<int32_t>(target, &R::GetInt32, &R::SetInt32, random);
    case FieldDescriptor::CPPTYPE_ENUM:
      return MutateScalar<int32_t>(target, &R::GetEnumValue, &R::SetEnumValue, random);
    case FieldDescriptor::CPPTYPE_INT64:
      return MutateScalar<int64_t>(target, &R::GetInt64, &R::SetInt64, random);
    case FieldDescriptor::CPPTYPE_UINT32:
      return MutateScalar<uint32_t>(target, &R::GetUInt32, &R::SetUInt32, random);
    case FieldDescriptor::CPPTYPE_UINT64:
      return MutateScalar<uint64_t>(target, &R::GetUInt64, &R::SetUInt64, random);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return MutateScalar<float>(target, &R::GetFloat, &R::SetFloat, random);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return MutateScalar<double>(target, &R::GetDouble, &R::SetDouble, random);
    case FieldDescriptor::CPPTYPE_BOOL:
      return MutateScalar<bool>(target, &R::GetBool, &R::SetBool, random);
    case FieldDescriptor::CPPTYPE_STRING:
      return MutateScalar<std::string>(target, &R::GetString, static_cast<SetString>(&R::SetString),
                                       random);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return AddMessage(target);
  }
}

}  // namespace shardwell
