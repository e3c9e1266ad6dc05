// Finds the CA bundle, the certificates that a TLS client trusts when no flag names any.
#ifndef SHARDWELL_BASE_NET_CA_BUNDLE_H_
#define SHARDWELL_BASE_NET_CA_BUNDLE_H_

#include <string>

namespace shardwell {

// Returns the path in $SSL_CERT_FILE, $REQUESTS_CA_BUNDLE or $CURL_CA_BUNDLE, which need not exist,
// or else the system's CA bundle. It is empty if the system has none. The libraries' own defaults
// will not do: they lie in the toolchain, which a host may not have, and lack the host's private
// CAs.
std::string CaBundlePath();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_CA_BUNDLE_H_
