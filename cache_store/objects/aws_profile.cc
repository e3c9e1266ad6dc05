#include "cache_store/objects/aws_profile.h"

#include <aws/core/auth/AWSCredentialsProvider.h>

#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 20;

// Adds the keys of one section of an INI file, which need not exist.
absl::Status ReadSection(const std::string& path, std::string_view section,
                         std::map<std::string, std::string>& values) {
  if (!Exists(path)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  bool in_section = false;
  for (std::string_view line : absl::StrSplit(WithoutByteOrderMark(text), '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (absl::ConsumePrefix(&line, "[")) {
      in_section = absl::StripAsciiWhitespace(line.substr(0, line.find(']'))) == section;
    } else if (const size_t equals = line.find('=');
               in_section && equals != std::string_view::npos) {
      values[absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(0, equals)))] =
          absl::StripAsciiWhitespace(line.substr(equals + 1));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<AwsProfile> AwsProfile::Read() {
  namespace auth = Aws::Auth;
  const std::string name = auth::GetConfigProfileName();
  AwsProfile profile;
  RETURN_IF_ERROR(ReadSection(auth::GetConfigProfileFilename(),
                              name == "default" ? name : "profile " + name, profile.values_));
  RETURN_IF_ERROR(
      ReadSection(auth::ProfileConfigFileAWSCredentialsProvider::GetCredentialsProfileFilename(),
                  name, profile.values_));
  return profile;
}

std::string AwsProfile::Value(const std::string& key) const {
  const auto it = values_.find(key);
  return it == values_.end() ? "" : it->second;
}

std::string AwsProfile::Setting(const char* variable, const std::string& key) const {
  const std::string value = Environment(variable);
  return value.empty() ? Value(key) : value;
}

}  // namespace shardwell
