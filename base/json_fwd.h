// Declares the JSON types, for headers that only pass them by reference. See base/json.h.
#ifndef SHARDWELL_BASE_JSON_FWD_H_
#define SHARDWELL_BASE_JSON_FWD_H_

#include <boost/json/fwd.hpp>

namespace shardwell {

using Json = boost::json::value;
using JsonArray = boost::json::array;
// An object keeps its members in the order of insertion. Inserting one moves the others.
using JsonObject = boost::json::object;

}  // namespace shardwell

#endif  // SHARDWELL_BASE_JSON_FWD_H_
