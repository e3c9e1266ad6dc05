// Draws random words and token ids from a counter-based generator, so that any thread can make any
// prompt.
#include "cli/bench/workload.h"

#include <iterator>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/mix.h"

namespace shardwell::bench {
namespace {

constexpr std::string_view kWords[] = {
    "time",   "year",  "people", "way",   "day",  "man",  "thing", "life",  "child", "world",
    "school", "state", "family", "group", "hand", "part", "place", "case",  "week",  "work",
    "night",  "point", "home",   "water", "room", "area", "money", "story", "fact",  "month",
    "book",   "eye",   "job",    "word",  "side", "kind", "head",  "house", "power", "hour",
    "game",   "line",  "end",    "law",   "car",  "city", "name",  "team",  "idea",  "body",
    "back",   "face",  "level",  "door",  "art",  "war",  "party", "air",   "food",  "tree",
    "light",  "road",  "river",  "music"};

// The counter from which the prefix is drawn. It is larger than any conversation's number.
constexpr uint64_t kPrefixCounter = uint64_t{1} << 40;

std::string RandomWords(uint64_t key, int count) {
  std::string text;
  for (int i = 0; i < count; ++i)
    absl::StrAppend(&text, i == 0 ? "" : " ", kWords[Mix(key, i) % std::size(kWords)]);
  return text;
}

void AppendRandomIds(uint64_t key, int count, int vocab_size, std::vector<int>& ids) {
  for (int i = 0; i < count; ++i) ids.push_back(static_cast<int>(Mix(key, i) % vocab_size));
}

}  // namespace

Request Workload::FirstRequest(int conversation) const {
  const uint64_t key = Mix(seed, conversation);
  const uint64_t prefix_key = Mix(prefix_seed, kPrefixCounter);
  Request request{.input_tokens = prefix_length + input_length,
                  .output_tokens = output_length,
                  .temperature = temperature,
                  .seed = static_cast<int64_t>(key >> 1)};
  if (chat) {
    if (prefix_length > 0)
      request.messages.push_back({"system", RandomWords(prefix_key, prefix_length)});
    request.messages.push_back({"user", RandomWords(key, input_length)});
  } else {
    AppendRandomIds(prefix_key, prefix_length, vocab_size, request.token_ids);
    AppendRandomIds(key, input_length, vocab_size, request.token_ids);
  }
  return request;
}

void Workload::Continue(const Reply& reply, Request& request) const {
  const uint64_t key = Mix(request.seed, request.messages.size());
  request.messages.push_back({"assistant", reply.text});
  request.messages.push_back({"user", RandomWords(key, input_length)});
  request.input_tokens += output_length + input_length;
  request.seed = static_cast<int64_t>(key >> 1);
}

}  // namespace shardwell::bench
