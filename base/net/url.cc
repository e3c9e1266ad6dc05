// Wraps Boost.URL.
#include "base/net/url.h"

#include <boost/url/encode.hpp>
#include <boost/url/grammar/parse.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include <boost/url/rfc/uri_rule.hpp>
#include <boost/url/url_view.hpp>
#include <optional>

#include "absl/strings/ascii.h"

namespace shardwell {
namespace {

namespace urls = boost::urls;

// Returns the scheme, host and port of `url`. Servers redirect to paths and queries with characters
// that RFC 3986 forbids, such as quotes. So this parses as far as it can, which is enough once it
// has passed the host and port.
std::optional<std::string_view> OriginOf(std::string_view url) {
  const char* position = url.data();
  const char* end = url.data() + url.size();
  const auto parsed = urls::grammar::parse(position, end, urls::uri_rule);
  if (!parsed || !parsed->has_authority()) return std::nullopt;
  if (position != end && parsed->encoded_resource().empty()) return std::nullopt;
  return std::string_view(parsed->encoded_origin());
}

}  // namespace

std::string UrlEscape(std::string_view text) { return urls::encode(text, urls::unreserved_chars); }

std::string UrlUnescape(std::string_view text) {
  const auto escaped = urls::make_pct_string_view(text);
  return escaped ? escaped->decode() : std::string(text);
}

bool HaveSameOrigin(std::string_view a, std::string_view b) {
  const std::optional<std::string_view> origin = OriginOf(a);
  return origin && origin == OriginOf(b);
}

std::optional<UrlParts> SplitUrl(std::string_view url) {
  const auto parsed = urls::parse_uri(url);
  if (!parsed || parsed->encoded_host().empty()) return std::nullopt;
  // A port that is out of range is read as 0.
  if (parsed->has_port() && parsed->port_number() == 0) return std::nullopt;
  return UrlParts{
      .scheme = absl::AsciiStrToLower(std::string(parsed->scheme())),
      .has_user = parsed->has_userinfo(),
      .host = std::string(parsed->encoded_host()),
      .port = parsed->has_port() ? std::optional<int>(parsed->port_number()) : std::nullopt,
      .target = std::string(parsed->encoded_target())};
}

}  // namespace shardwell
