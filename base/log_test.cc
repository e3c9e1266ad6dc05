// Tests the log in child processes, whose standard error is a pipe.
#include "base/log.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/escape.h"
#include "base/file.h"
#include "base/json.h"
#include "base/testing/testing.h"

namespace shardwell {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;

// These lines are more than the pipe and the log's queue hold together.
constexpr int kFloodLines = 2000;

void Flood() {
  for (int i = 0; i < kFloodLines; ++i) LOG(INFO) << std::string(1000, 'x') << " " << i;
}

// A process that starts the log, runs `body`, and exits.
class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    std::array<int, 2> ends{};
    CHECK_EQ(pipe(ends.data()), 0);
    output_ = UniqueFd(ends[0]);
    const UniqueFd input(ends[1]);
    pid_ = fork();
    if (pid_ != 0) return;
    dup2(input.get(), STDERR_FILENO);
    StartLog();
    body();
    std::quick_exit(0);
  }

  // Waits until the child exits or stops, and returns the status from waitpid.
  int Wait() const {
    int status = 0;
    CHECK_EQ(waitpid(pid_, &status, WUNTRACED), pid_);
    return status;
  }
  void Continue() const { kill(pid_, SIGCONT); }

  // Reads until the child has exited.
  std::vector<std::string> ReadLines() const {
    std::string text;
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = read(output_.get(), buffer.data(), buffer.size())) > 0;)
      text.append(buffer.data(), size);
    return absl::StrSplit(text, '\n', absl::SkipEmpty());
  }

 private:
  UniqueFd output_;
  pid_t pid_ = 0;
};

TEST(LogTest, APipeThatNobodyReadsHoldsUpNeitherLoggingNorExit) {
  const Child child([] {
    LogStandardStreams();
    Flood();
    std::cerr << "from a library\n";
    LogLastWords("the end");
    CHECK_GT(DroppedLogLines(), 0);
    CHECK_EQ(fcntl(STDERR_FILENO, F_GETFL) & O_NONBLOCK, 0);
  });
  EXPECT_EQ(child.Wait(), 0);
}

TEST(LogTest, EveryLineIsWrittenInOrderOrCounted) {
  const Child child([] {
    Flood();
    raise(SIGSTOP);
  });
  child.Wait();
  child.Continue();
  const std::vector<std::string> lines = child.ReadLines();
  int next = 0;
  int gaps = 0;
  for (const std::string& line : lines) {
    if (const size_t at = line.find("dropped lines lines="); at != std::string::npos) {
      next += std::stoi(line.substr(line.find('=', at) + 1));
      ++gaps;
    } else {
      ASSERT_THAT(line, EndsWith(absl::StrCat(std::string(1000, 'x'), " ", next++)));
    }
  }
  EXPECT_EQ(next, kFloodLines);
  EXPECT_GT(gaps, 0);
}

TEST(LogTest, ACrashComesAfterTheLinesBeforeIt) {
  const auto lines_before = [](const std::function<void()>& crash) {
    return Child([&] {
             for (int i = 0; i < 500; ++i) LOG(INFO) << std::string(1000, 'x');
             crash();
           })
        .ReadLines();
  };
  EXPECT_EQ(lines_before(std::abort).size(), 500);
  EXPECT_THAT(lines_before([] { CHECK(getpid() == 0); }).at(500),
              HasSubstr("Check failed: getpid() == 0"));
}

TEST(LogTest, WhatLibrariesPrintBecomesLines) {
  const Child child([] {
    LogStandardStreams();
    std::printf("a%d\n", 1);
    std::fputs("b\nc", stderr);
    std::cerr << "d" << 2 << "\n";
  });
  EXPECT_THAT(child.ReadLines(), ElementsAre(EndsWith(" a1"), EndsWith(" b"), EndsWith(" cd2")));
}

constexpr std::string_view kControls = "é\x1b\n\x7f\u009b\u2028\u202e\u202c\u2066\u2069";
constexpr std::string_view kEscaped = R"(é\u001b\n\u007f\u009b\u2028\u202e\u202c\u2066\u2069)";

void LogTwice(std::string_view text) {
  const std::array<LogField, 2> fields = {{{"id", std::string(text)}, {"n", 7}}};
  LogEvent(text, fields);
}

TEST(LogTest, ControlCharactersAreEscaped) {
  EXPECT_THAT(Child([] { LogTwice(kControls); }).ReadLines(),
              ElementsAre(EndsWith(absl::StrCat(kEscaped, " id=\"", kEscaped, "\" n=7"))));
  EXPECT_EQ(EscapeControlCharacters("\x9b\t\n\r", /*kept=*/"\n\t"), "\uFFFD\t\n\\u000d");
}

TEST(LogTest, JsonKeepsItsValuesAndALongLineItsStructure) {
  const std::vector<std::string> lines = Child([] {
                                           UseJsonLog();
                                           LogTwice(kControls);
                                           LogTwice(std::string(100'000, '\x1b'));
                                         }).ReadLines();
  ASSERT_EQ(lines.size(), 2);
  EXPECT_THAT(lines[0], HasSubstr(absl::StrCat(kEscaped, R"(","id":")", kEscaped)));
  EXPECT_EQ(Unwrap(ParseJson(lines[0])).at("id").as_string(), kControls);
  EXPECT_LT(lines[1].size(), PIPE_BUF);
  const Json cut = Unwrap(ParseJson(lines[1]));
  EXPECT_TRUE(cut.at("id").as_string().ends_with("\x1b..."));
  EXPECT_EQ(cut.at("n").as_int64(), 7);
}

}  // namespace
}  // namespace shardwell
