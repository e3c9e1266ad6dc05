// Which certificate authorities a TLS client trusts when it is told of none.
#ifndef SHARDWELL_BASE_NET_CA_BUNDLE_H_
#define SHARDWELL_BASE_NET_CA_BUNDLE_H_

#include <string>

namespace shardwell {

// The PEM file that $SSL_CERT_FILE names, which need not exist, or else the system's. Empty if the
// system has none. The libraries' own defaults lie in the toolchain, which a host may not have, and
// lack the host's private authorities.
std::string AuthoritiesFile();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_CA_BUNDLE_H_
