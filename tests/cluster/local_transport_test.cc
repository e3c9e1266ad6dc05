// Tests the Unix socket transport, alone and between the real WorkerClient and LocalServer.
#include <future>
#include <list>

#include "base/testing/testing.h"
#include "base/testing/wait.h"
#include "coordinator/cluster/local_server.h"
#include "tests/cluster/in_process.h"
#include "worker/worker_client.h"

namespace shardwell {
namespace {

TEST(LocalSocketTest, KeepsOrderForALateReaderAndRejectsAnOversizedMessage) {
  const LocalListener listener = Unwrap(LocalListener::Open());
  const auto sender = Unwrap(LocalSocket::Connect(listener.address()));
  const auto receiver = listener.Accept();
  const std::vector<size_t> sizes = {0, 1, 3'000'000, 5, 70'000, 0, 4'000'000};
  rank::PeerChunk chunk;
  for (const size_t size : sizes) {
    chunk.set_data(std::string(size, static_cast<char>(size)));
    sender->Send(chunk);
  }
  for (const size_t size : std::span(sizes).first(sizes.size() - 1)) {
    ASSERT_TRUE(receiver->Read(chunk, 3'500'000));
    EXPECT_TRUE(chunk.data() == std::string(size, static_cast<char>(size))) << size;
  }
  EXPECT_FALSE(receiver->Read(chunk, 3'500'000));
  listener.Close();
  EXPECT_EQ(listener.Accept(), nullptr);
}

TEST(WorkerClientTest, AStoppedWorkerHandsOverAndTheOthersExitWithTheCoordinator) {
  Engine engine(TinyCluster(2, 1, MakeTempDirectory()), IgnoredEvents());
  const LocalServer server(Unwrap(LocalListener::Open()), engine);
  std::list<WorkerClient> clients;
  std::vector<std::future<absl::Status>> exit_statuses;
  const auto start = [&] {
    WorkerClient& client = clients.emplace_back(
        server.address(), WorkerOptions{.device = {"cpu", 1}}, [](bool /*ready*/) {});
    exit_statuses.push_back(std::async(std::launch::async, [&client] { return client.Run(); }));
  };
  start();
  start();
  WaitUntil([&] { return engine.ready(); });
  start();
  clients.front().Stop();
  EXPECT_OK(exit_statuses[0].get());
  WaitUntil([&] { return engine.ready() && engine.Describe().groups(0).epoch() == 2; });
  engine.Stop();
  EXPECT_OK(exit_statuses[1].get());
  EXPECT_OK(exit_statuses[2].get());
}

}  // namespace
}  // namespace shardwell
