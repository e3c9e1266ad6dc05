// Serves HTTP/1.1 on one accepted socket. Only HttpServer uses it.
#ifndef SHARDWELL_BASE_NET_HTTP_CONNECTION_H_
#define SHARDWELL_BASE_NET_HTTP_CONNECTION_H_

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>

#include "base/net/http_server.h"

namespace shardwell {

// Returns at once. The socket's executor, which must have one thread, then serves requests until
// the connection ends. `tls` is null for plain HTTP. `handlers` must outlive the executor's work.
void ServeHttp(boost::asio::ip::tcp::socket socket, boost::asio::ssl::context* tls,
               const HttpServer::Handlers& handlers);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_HTTP_CONNECTION_H_
