// Passes stop signals from their handler to an ordinary thread.
#include "cli/stop_signal.h"

#include <semaphore.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>

namespace shardwell {
namespace {

// This is a semaphore because sem_post is one of the few calls that a signal handler may make.
sem_t signalled;

}  // namespace

void ExitOnStopSignalAsInit() {
  // Shells report death by a signal as 128 plus its number.
  constexpr int kSignalledExit = 128;
  if (getpid() != 1) return;
  for (const int number : {SIGTERM, SIGINT})
    std::signal(number, [](int received) { _exit(kSignalledExit + received); });
}

void OnStopSignal(std::function<void()> action) {
  sem_init(&signalled, 0, 0);
  std::thread([action = std::move(action)] {
    while (sem_wait(&signalled) != 0) {
    }
    action();
  }).detach();
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    struct sigaction handling{};
    sigaction(number, nullptr, &handling);
    // Under nohup, SIGHUP stays ignored.
    if (number == SIGHUP && handling.sa_handler == SIG_IGN) continue;
    handling.sa_handler = [](int /*number*/) { sem_post(&signalled); };
    handling.sa_flags = static_cast<int>(SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0));
    sigaction(number, &handling, nullptr);
  }
  // A log that nobody reads any more must not end the server.
  std::signal(SIGPIPE, SIG_IGN);
  // Exceeding the file size limit then fails the write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace shardwell
