// Each pattern follows the RFC that JSON Schema names for its format.
#include "text/grammar/string_formats.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace shardwell::grammar {
namespace {

// A pattern may name a later row, in angle brackets. A name in capitals is only such a part.
constexpr std::pair<std::string_view, std::string_view> kPatterns[] = {
    // RFC 3339, without the year 0 and leap seconds, which few programs can read.
    {"date-time", "<date>T<time>"},
    {"date", R"((?!0000)(\d{4}-(<MONTH_AND_DAY>)|<LEAP_YEAR>-02-29))"},
    {"MONTH_AND_DAY",
     R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"},
    {"LEAP_YEAR", R"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"},
    {"time", R"(<HOUR_AND_MINUTE>:[0-5]\d(\.\d{1,9})?(Z|[+-]<HOUR_AND_MINUTE>))"},
    {"HOUR_AND_MINUTE", R"(([01]\d|2[0-3]):[0-5]\d)"},
    // ISO 8601, which unlike RFC 3339 lets any unit be left out, and seconds have a fraction.
    {"duration", R"(P(\d+W|(?!$)(\d+Y)?(\d+M)?(\d+D)?(T(?!$)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?))"},
    // RFC 5321, without quoted names and numeric hosts.
    {"email", R"(<EMAIL_WORD>(\.<EMAIL_WORD>)*@<LABEL>(\.<LABEL>)*)"},
    {"EMAIL_WORD", R"([\w!#$%&'*+/=?^`{|}~-]+)"},
    {"hostname", R"((?!.*[^.]{64})<LABEL>(\.<LABEL>)*)"},
    {"LABEL", "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"},
    {"uuid", "<HEX>{8}(-<HEX>{4}){3}-<HEX>{12}"},
    // RFC 3986.
    {"uri-reference", "<uri>|(?![^/?#]*:)<AFTER_SCHEME>"},
    {"uri", "[A-Za-z][A-Za-z0-9+.-]*:<AFTER_SCHEME>"},
    {"AFTER_SCHEME", R"((//<AUTHORITY>(/<PATH>)?|(?!//)<PATH>)(\?<QUERY>)?(#<QUERY>)?)"},
    {"AUTHORITY", R"(((<URI_CHARACTER>|:)*@)?(\[<ipv6>\]|<URI_CHARACTER>*)(:\d*)?)"},
    {"PATH", "(<URI_CHARACTER>|[:@/])*"},
    {"QUERY", "(<URI_CHARACTER>|[:@/?])*"},
    {"URI_CHARACTER", R"([\w.~!$&'()*+,;=-]|%<HEX>{2})"},
    {"ipv6",
     "(<GROUP>:){6}<LAST_32_BITS>|::(<GROUP>:){5}<LAST_32_BITS>"
     "|<GROUP>?::(<GROUP>:){4}<LAST_32_BITS>"
     "|((<GROUP>:)?<GROUP>)?::(<GROUP>:){3}<LAST_32_BITS>"
     "|((<GROUP>:){0,2}<GROUP>)?::(<GROUP>:){2}<LAST_32_BITS>"
     "|((<GROUP>:){0,3}<GROUP>)?::<GROUP>:<LAST_32_BITS>"
     "|((<GROUP>:){0,4}<GROUP>)?::<LAST_32_BITS>"
     "|((<GROUP>:){0,5}<GROUP>)?::<GROUP>|((<GROUP>:){0,6}<GROUP>)?::"},
    {"LAST_32_BITS", "<GROUP>:<GROUP>|<ipv4>"},
    {"GROUP", "<HEX>{1,4}"},
    {"ipv4", R"(<OCTET>(\.<OCTET>){3})"},
    {"OCTET", R"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"},
    // RFC 6570.
    {"uri-template",
     R"(([^\x00-\x20"'%<>\\^`{|}\x7F]|%<HEX>{2}|\{[+#./;?&]?<VARIABLE>(,<VARIABLE>)*\})*)"},
    {"VARIABLE", R"((\w|%<HEX>{2})(\.?(\w|%<HEX>{2}))*(:[1-9]\d{0,3}|\*)?)"},
    {"HEX", "[0-9A-Fa-f]"},
    // RFC 6901.
    {"relative-json-pointer", R"((0|[1-9]\d*)(#|<json-pointer>))"},
    {"json-pointer", "(/([^~/]|~[01])*)*"},
};

}  // namespace

std::optional<std::string> FormatPattern(std::string_view format) {
  std::optional<std::string> pattern;
  for (const auto& [name, text] : kPatterns) {
    if (pattern) {
      absl::StrReplaceAll({{absl::StrCat("<", name, ">"), absl::StrCat("(", text, ")")}},
                          &*pattern);
    } else if (name == format && name[0] >= 'a') {
      pattern = absl::StrCat("^(", text, ")$");
    }
  }
  return pattern;
}

}  // namespace shardwell::grammar
