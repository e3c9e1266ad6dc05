#include "coordinator/cluster/local_server.h"

#include <atomic>
#include <list>
#include <memory>
#include <utility>

namespace shardwell {
namespace {

void Serve(LocalSocket& socket, Engine& engine) {
  engine.Serve(
      {.send = [&](const SharedMessage& shared) { socket.Send(*shared); },
       .close = [&] { socket.Close(); }},
      [&](rank::WorkerMessage& message) { return socket.Read(message, kMaxWorkerMessageBytes); });
}

struct Stream {
  std::unique_ptr<LocalSocket> socket;
  std::atomic<bool> ended = false;
  std::jthread reader;
};

}  // namespace

LocalServer::LocalServer(LocalListener listener, Engine& engine)
    : listener_(std::move(listener)), engine_(engine), acceptor_([this] { AcceptAll(); }) {}

void LocalServer::AcceptAll() {
  std::list<Stream> streams;
  while (std::unique_ptr<LocalSocket> socket = listener_.Accept()) {
    streams.remove_if([](const Stream& stream) { return stream.ended.load(); });
    if (streams.size() == Roster::kMaxWorkers) continue;
    Stream& stream = streams.emplace_back(std::move(socket));
    stream.reader = std::jthread([this, &stream] {
      Serve(*stream.socket, engine_);
      stream.socket->Close();
      stream.ended = true;
    });
  }
  for (const Stream& stream : streams) stream.socket->Close();
}

}  // namespace shardwell
