// Forwards to base/utf8.h, which new code includes directly.
#ifndef SHARDWELL_TEXT_UTF8_H_
#define SHARDWELL_TEXT_UTF8_H_

#include "base/utf8.h"  // IWYU pragma: export

#endif  // SHARDWELL_TEXT_UTF8_H_
