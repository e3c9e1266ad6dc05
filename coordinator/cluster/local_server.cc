#include "coordinator/cluster/local_server.h"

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
  // The reader owns the socket, so its descriptor is freed as soon as the stream ends.
  std::weak_ptr<LocalSocket> socket;
  std::jthread reader;
};

}  // namespace

LocalServer::LocalServer(LocalListener listener, Engine& engine)
    : listener_(std::move(listener)), engine_(engine), acceptor_([this] { AcceptAll(); }) {}

void LocalServer::AcceptAll() {
  std::list<Stream> streams;
  while (std::shared_ptr<LocalSocket> socket = listener_.Accept()) {
    streams.remove_if([](const Stream& stream) { return stream.socket.expired(); });
    if (streams.size() == Roster::kMaxWorkers) continue;
    Stream& stream = streams.emplace_back(socket);
    stream.reader = std::jthread([this, socket = std::move(socket)] {
      Serve(*socket, engine_);
      socket->Close();
    });
  }
  for (const Stream& stream : streams) {
    if (const auto socket = stream.socket.lock()) socket->Close();
  }
}

}  // namespace shardwell
