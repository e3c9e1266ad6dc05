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

struct Place {
  Message* message;
  const FieldDescriptor* field;
};

void ListPlaces(Message& message, std::vector<Place>& places) {
  const Reflection& r = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->real_containing_oneof() != nullptr && !r.HasField(message, field)) continue;
    places.push_back({&message, field});
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    for (int j = 0; field->is_repeated() && j < r.FieldSize(message, field); ++j) {
      ListPlaces(*r.MutableRepeatedMessage(&message, field, j), places);
    }
    if (!field->is_repeated() && r.HasField(message, field)) {
      ListPlaces(*r.MutableMessage(&message, field), places);
    }
  }
}

template <typename T>
T Another(const T& old, std::mt19937_64& random) {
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

template <typename T, typename Get, typename Set>
void Change(const Place& place, Get get, Set set, std::mt19937_64& random) {
  const auto& [message, field] = place;
  const Reflection& r = *message->GetReflection();
  if (!field->is_repeated()) {
    return (r.*set)(message, field, Another<T>((r.*get)(*message, field), random));
  }
  const auto values = r.GetMutableRepeatedFieldRef<T>(message, field);
  if (values.empty() || random() % 3 == 0) return values.Add(Another(T(), random));
  const auto index = static_cast<int>(random() % values.size());
  values.Set(index, Another<T>(values.Get(index), random));
}

void AddMessage(const Place& place) {
  const auto& [message, field] = place;
  const Reflection& r = *message->GetReflection();
  if (!field->is_repeated()) return r.MutableMessage(message, field)->Clear();
  Message* added = r.AddMessage(message, field);
  if (r.FieldSize(*message, field) > 1) added->CopyFrom(r.GetRepeatedMessage(*message, field, 0));
}

}  // namespace

void Mutate(Message& message, std::mt19937_64& random) {
  using R = Reflection;
  std::vector<Place> places;
  ListPlaces(message, places);
  if (places.empty()) return;
  const Place place = places[random() % places.size()];
  const R& r = *place.message->GetReflection();
  if (random() % 8 == 0) return r.ClearField(place.message, place.field);
  if (place.field->is_repeated() && r.FieldSize(*place.message, place.field) > 0 &&
      random() % 4 == 0) {
    return r.RemoveLast(place.message, place.field);
  }
  using SetString = void (R::*)(Message*, const FieldDescriptor*, std::string) const;
  switch (place.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return Change<int32_t>(place, &R::GetInt32, &R::SetInt32, random);
    case FieldDescriptor::CPPTYPE_ENUM:
      return Change<int32_t>(place, &R::GetEnumValue, &R::SetEnumValue, random);
    case FieldDescriptor::CPPTYPE_INT64:
      return Change<int64_t>(place, &R::GetInt64, &R::SetInt64, random);
    case FieldDescriptor::CPPTYPE_UINT32:
      return Change<uint32_t>(place, &R::GetUInt32, &R::SetUInt32, random);
    case FieldDescriptor::CPPTYPE_UINT64:
      return Change<uint64_t>(place, &R::GetUInt64, &R::SetUInt64, random);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return Change<float>(place, &R::GetFloat, &R::SetFloat, random);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return Change<double>(place, &R::GetDouble, &R::SetDouble, random);
    case FieldDescriptor::CPPTYPE_BOOL:
      return Change<bool>(place, &R::GetBool, &R::SetBool, random);
    case FieldDescriptor::CPPTYPE_STRING:
      return Change<std::string>(place, &R::GetString, static_cast<SetString>(&R::SetString),
                                 random);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return AddMessage(place);
  }
}

}  // namespace shardwell
