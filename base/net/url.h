// Splits, percent-encodes and compares URLs. Only url.cc includes Boost.URL's large headers.
#ifndef SHARDWELL_BASE_NET_URL_H_
#define SHARDWELL_BASE_NET_URL_H_

#include <optional>
#include <string>
#include <string_view>

namespace shardwell {

// Percent-encodes one segment of a path, or one value of a query. Only letters, digits and -._~
// stay as they are, which is also what AWS's signatures require.
std::string UrlEscape(std::string_view text);

// Decodes the percent-escapes of a path. Text with a malformed escape is returned unchanged.
std::string UrlUnescape(std::string_view text);

// Returns whether two URLs spell their scheme, host and port alike, so that a credential for one
// may be sent to the other. It is false if either of them cannot be parsed that far.
bool HaveSameOrigin(std::string_view a, std::string_view b);

struct UrlParts {
  // It is in lower case.
  std::string scheme;
  bool has_user = false;
  // An IPv6 address keeps its brackets.
  std::string host;
  std::optional<int> port;
  // The path and the query, still percent-encoded.
  std::string target;
};

// Returns nothing unless `url` follows RFC 3986, has a host, and has no port or one from 1 to
// 65535.
std::optional<UrlParts> SplitUrl(std::string_view url);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_URL_H_
