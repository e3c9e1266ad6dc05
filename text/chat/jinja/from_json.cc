#include "text/chat/jinja/from_json.h"

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell::jinja {
namespace {

class Builder final : public Json::json_sax_t {
 public:
  bool null() override { return Add(nullptr); }
  bool boolean(bool flag) override { return Add(flag); }
  bool number_integer(int64_t number) override { return Add(Int{number}); }
  bool number_unsigned(uint64_t number) override { return Add(Int{number}); }
  bool number_float(double number, const std::string& text) override {
    absl::int128 whole;
    return Add(absl::SimpleAtoi(text, &whole) ? Value(static_cast<Int>(whole)) : Value(number));
  }
  bool string(std::string& text) override { return Add(text); }
  bool key(std::string& text) override { return Add(text); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return Open(); }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_array() override { return Add(Close()); }
  bool end_object() override {
    List parts = Close();
    Pairs pairs;
    for (size_t i = 0; i < parts.size(); i += 2)
      pairs.emplace_back(std::move(parts[i]), std::move(parts[i + 1]));
    return Add(std::move(pairs));
  }
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

  Value result() const { return open_[0][0]; }

 private:
  bool Add(Value value) {
    Spend(4);
    open_.back().push_back(std::move(value));
    return true;
  }
  bool Open() {
    open_.emplace_back();
    return open_.size() <= kMaxJsonDepth + 1;
  }
  List Close() {
    List parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  std::vector<List> open_{1};
};

}  // namespace

absl::StatusOr<Value> FromJson(std::string_view text) {
  Builder builder;
  if (Json::sax_parse(text, &builder)) return builder.result();
  RETURN_IF_ERROR(ParseJson(text).status());
  return Invalid("not valid JSON");
}

}  // namespace shardwell::jinja
