// Tests that the HTTP server's timeout applies to a stall, and not to a whole transfer. The rest of
// its behaviour is tested through `serve`, whose timeout is too long for a test.
#include "base/net/http_server.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/testing/testing.h"

namespace shardwell {
namespace {

using ::testing::EndsWith;
using ::testing::StartsWith;

constexpr absl::Duration kStallTimeout = absl::Seconds(2);
// A steady transfer has this many pauses, and so takes twice the timeout.
constexpr int kPauses = 80;
constexpr absl::Duration kPause = absl::Milliseconds(50);
constexpr size_t kDownloadBytes = 8 << 20;

// A server that answers a POST with its body and a GET with kDownloadBytes, and one client of it.
class HttpStallTest : public testing::Test {
 protected:
  HttpStallTest() {
    // A fixed receive buffer keeps the kernel from taking the whole download at once.
    const int buffer_bytes = 64 << 10;
    CHECK_EQ(setsockopt(client_.get(), SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof(buffer_bytes)),
             0);
    const sockaddr_in address{AF_INET, htons(server_->port()), {htonl(INADDR_LOOPBACK)}};
    CHECK_EQ(connect(client_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
             0);
  }

  void Answer(HttpCall call, const std::shared_ptr<HttpReply>& reply) {
    reply->OnEnd([this](bool sent_whole) {
      sent_whole_ = sent_whole;
      ended_.Notify();
    });
    reply->Send(200, "text/plain",
                call.method == "GET" ? std::string(kDownloadBytes, 'x') : std::move(call.body));
  }

  void Send(std::string_view bytes) const {
    ASSERT_EQ(send(client_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  }

  // Reads until the server closes the connection, with `pause` after each share of a download.
  std::string ReceiveAll(absl::Duration pause = absl::ZeroDuration()) const {
    std::string all;
    std::string share(kDownloadBytes / kPauses, 0);
    for (ssize_t got = 0;
         (got = recv(client_.get(), share.data(), share.size(), MSG_WAITALL)) > 0;) {
      all.append(share, 0, got);
      absl::SleepFor(pause);
    }
    return all;
  }

  bool WasSentWhole() {
    ended_.WaitForNotification();
    return sent_whole_;
  }

  MemoryBudget budget_{size_t{64} << 20};
  absl::Notification ended_;
  bool sent_whole_ = false;
  const std::unique_ptr<HttpServer> server_ = Unwrap(HttpServer::Start(
      {.host = "127.0.0.1", .max_connections = 8, .stall_timeout = kStallTimeout}, budget_,
      {.admit = [](const HttpCall& /*call*/) { return absl::OkStatus(); },
       .request = std::bind_front(&HttpStallTest::Answer, this)}));
  const UniqueFd client_{socket(AF_INET, SOCK_STREAM, 0)};
};

TEST_F(HttpStallTest, ASteadyUploadOutlastsTheTimeout) {
  Send(absl::StrCat("POST / HTTP/1.0\r\nContent-Length: ", kPauses, "\r\n\r\n"));
  for (int i = 0; i < kPauses; ++i) {
    absl::SleepFor(kPause);
    Send("u");
  }
  EXPECT_THAT(ReceiveAll(), AllOf(StartsWith("HTTP/1.1 200"), EndsWith(std::string(kPauses, 'u'))));
}

TEST_F(HttpStallTest, ASteadyDownloadOutlastsTheTimeout) {
  Send("GET / HTTP/1.0\r\n\r\n");
  EXPECT_GT(ReceiveAll(kPause).size(), kDownloadBytes);
  EXPECT_TRUE(WasSentWhole());
}

TEST_F(HttpStallTest, AStalledUploadIsClosedAndGivesBackItsMemory) {
  Send("POST / HTTP/1.0\r\nContent-Length: 1000000\r\n\r\nthe start");
  EXPECT_EQ(ReceiveAll(), "");
  EXPECT_FALSE(WasSentWhole());
  server_->Stop();
  EXPECT_EQ(budget_.used(), 0);
}

TEST_F(HttpStallTest, AStalledDownloadIsClosedAndReportedAsUnsent) {
  Send("GET / HTTP/1.0\r\n\r\n");
  EXPECT_FALSE(WasSentWhole());
  EXPECT_LT(ReceiveAll().size(), kDownloadBytes);
}

}  // namespace
}  // namespace shardwell
