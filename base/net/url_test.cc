// Tests percent-encoding and the comparison of origins.
#include "base/net/url.h"

#include "base/testing/testing.h"

namespace shardwell {
namespace {

TEST(UrlTest, EscapesAllButUnreservedCharacters) {
  EXPECT_EQ(UrlEscape("refs/pr/1 +=:é-._~"), "refs%2Fpr%2F1%20%2B%3D%3A%C3%A9-._~");
  EXPECT_EQ(UrlEscape(""), "");
}

TEST(UrlTest, UnescapesUnlessMalformed) {
  EXPECT_EQ(UrlUnescape("a%2Fb%2fc/d+é"), "a/b/c/d+é");
  EXPECT_EQ(UrlUnescape("100%"), "100%");
  EXPECT_EQ(UrlUnescape("%zz"), "%zz");
}

TEST(UrlTest, ComparesOrigins) {
  constexpr char kHub[] = "https://hub.test:8/a/resolve/main/b";
  for (const char* same :
       {"https://hub.test:8", "https://hub.test:8/c?etag=\"d\"", "https://hub.test:8/é|"}) {
    EXPECT_TRUE(HaveSameOrigin(kHub, same)) << same;
  }
  for (const char* other : {"", "/a", "http://hub.test:8/", "https://hub.test:80/",
                            "https://hub.test/", "https://hub.test:8@cdn.test/",
                            "https://hub.test:8\"@cdn.test/", "https://hub.test:8\\@cdn.test/"}) {
    EXPECT_FALSE(HaveSameOrigin(kHub, other)) << other;
  }
  EXPECT_FALSE(HaveSameOrigin("/a", "/a"));
}

}  // namespace
}  // namespace shardwell
