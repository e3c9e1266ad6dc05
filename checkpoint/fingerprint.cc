// A file's chunks are hashed in parallel. The result is saved in a memo, which is a small file that
// is named after the hashed file's stamp.
#include "checkpoint/fingerprint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <thread>
#include <vector>

#include "base/sha256.h"
#include "base/status.h"
#include "base/types.h"

namespace shardwell {
namespace {

constexpr uint64_t kChunkBytes = uint64_t{16} << 20;
constexpr uint64_t kReadBytes = uint64_t{256} << 10;
// A process that waits for another one's memo assumes that hashing is at least this fast.
constexpr uint64_t kSlowestBytesPerSecond = 50'000'000;
constexpr size_t kMaxThreads = 8;
constexpr size_t kHexDigits = 2 * sizeof(Digest);

bool IsDigest(const std::string& text) {
  return text.size() == kHexDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// Sets `digest` to the SHA-256 of the file's chunk number `index`.
absl::Status HashChunk(const InputFile& file, uint64_t index, Digest& digest) {
  std::vector<char> buffer(kReadBytes);
  Sha256 hash;
  const uint64_t end = std::min(file.size(), (index + 1) * kChunkBytes);
  for (uint64_t at = index * kChunkBytes; at < end; at += kReadBytes) {
    const uint64_t size = std::min(kReadBytes, end - at);
    RETURN_IF_ERROR(file.ReadAt(at, buffer.data(), size));
    hash.Update(buffer.data(), size);
  }
  digest = hash.Finish();
  return absl::OkStatus();
}

// Hashes the chunks on several threads, and returns the hex digest of their digests.
absl::StatusOr<std::string> TreeHash(const InputFile& file, const std::atomic<bool>& cancelled) {
  std::vector<Digest> chunks(CeilDiv(file.size(), kChunkBytes));
  std::vector<absl::Status> results(
      std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMaxThreads));
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (size_t t = 0; t < results.size(); ++t) {
      threads.emplace_back([&, t] {
        for (size_t i = t; i < chunks.size() && results[t].ok(); i += results.size()) {
          results[t] = cancelled ? absl::CancelledError() : HashChunk(file, i, chunks[i]);
        }
      });
    }
  }
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return ToHex(Sha256().Update(chunks.data(), chunks.size() * sizeof(Digest)).Finish());
}

// Returns whether the file last changed long enough ago for its memo to be trusted. File times are
// coarse, so a file that has just been written could change again and keep its stamp.
bool IsSettled(const InputFile& file) {
  constexpr int kTickSeconds = 2;
  struct stat info{};
  return fstat(file.fd(), &info) == 0 && info.st_ctim.tv_sec + kTickSeconds < std::time(nullptr);
}

// Returns the name of the file's memo, which is normally its stamp. A file in the hub's cache is
// named after its SHA-256, and that name replaces the device number. Each host numbers a shared
// volume differently, and the name is a better guard against an equal inode on another device.
std::string MemoName(const InputFile& file, const std::string& stamp) {
  std::error_code error;
  const std::string name = std::filesystem::canonical(file.path(), error).filename();
  return IsDigest(name) ? name + stamp.substr(stamp.find('-')) : stamp;
}

}  // namespace

std::string FileStamp(const InputFile& file) {
  struct stat info{};
  fstat(file.fd(), &info);
  return absl::StrCat(info.st_dev, "-", info.st_ino, "-", info.st_size, "-", info.st_mtim.tv_sec,
                      ".", info.st_mtim.tv_nsec, "-", info.st_ctim.tv_sec, ".",
                      info.st_ctim.tv_nsec);
}

absl::StatusOr<std::string> FingerprintFile(const InputFile& file, const std::string& stamp,
                                            const std::string& memo_directory,
                                            const std::atomic<bool>& cancelled) {
  const std::string memo_path = absl::StrCat(memo_directory, "/", MemoName(file, stamp));
  std::string digest;
  const auto read_memo = [&] {
    digest = ReadFile(memo_path, kHexDigits).value_or("");
    return IsDigest(digest);
  };
  // Ranks start together, so one takes the lock and hashes while the others wait for its memo. The
  // wait has a deadline, because the process that holds the lock may be frozen.
  MakeDirectories(memo_directory, 0700).IgnoreError();
  const std::string lock_path = memo_directory + "/lock";
  const UniqueFd lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const auto deadline = std::chrono::steady_clock::now() +
                        std::chrono::seconds(1 + file.size() / kSlowestBytesPerSecond);
  while (!read_memo() && flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         std::chrono::steady_clock::now() < deadline) {
    if (cancelled) return absl::CancelledError();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }

  const bool settled = IsSettled(file);
  const bool has_memo = read_memo();
  if (!has_memo) {
    ASSIGN_OR_RETURN(digest, TreeHash(file, cancelled));
  }
  if (FileStamp(file) != stamp) {
    return absl::FailedPreconditionError(absl::StrCat(file.path(), " changed while it was in use"));
  }
  if (!has_memo && settled) WriteFileAtomically(memo_path, digest).IgnoreError();
  return digest;
}

}  // namespace shardwell
