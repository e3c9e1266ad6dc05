// Tests the order in which grammars are compiled, and the memory that they and their matchers take.
#include "text/grammar/grammar.h"

#include <atomic>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/testing/testing.h"
#include "base/testing/wait.h"
#include "text/grammar/test_grammars.h"

namespace shardwell {
namespace {

using Result = absl::StatusOr<std::shared_ptr<Constraint>>;

constexpr size_t kMiB = 1 << 20;

// Adds a thousand long words, which make the masks of a pattern slow to compile.
GrammarCompiler::Vocabulary VocabularyWithWords() {
  GrammarCompiler::Vocabulary vocabulary = ByteVocabulary();
  for (int i = 0; i < 1000; ++i)
    vocabulary.tokens.push_back(absl::StrCat(i, std::string(500, 'a')));
  return vocabulary;
}

// Returns a grammar that takes many minutes to compile. Each `variant` gives another.
GrammarSource EndlessSource(int variant) {
  std::string pattern = absl::StrCat(variant);
  for (int i = 0; i < 300; ++i) pattern += "[0-9a](aa|a|[0-9])*";
  return RegexSource(pattern);
}

// One call to GrammarCompiler::Compile.
class Request {
 public:
  Request(GrammarCompiler& compiler, GrammarSource source) {
    const auto promise = std::make_shared<std::promise<Result>>();
    result_ = promise->get_future();
    callback_ = promise;
    cancel_ = compiler.Compile(std::move(source),
                               [promise](Result result) { promise->set_value(std::move(result)); });
  }

  Result Wait() { return result_.get(); }
  void Cancel() { cancel_(); }
  // Returns whether the compiler still holds the callback.
  bool pending() const { return !callback_.expired(); }

 private:
  std::future<Result> result_;
  std::weak_ptr<void> callback_;
  std::function<void()> cancel_;
};

bool IsCached(GrammarCompiler& compiler, GrammarSource source) {
  const auto called_here = std::make_shared<std::atomic<bool>>(false);
  compiler.Compile(std::move(source),
                   [called_here, caller = std::this_thread::get_id()](const Result& result) {
                     *called_here = result.ok() && std::this_thread::get_id() == caller;
                   })();
  return *called_here;
}

TEST(GrammarCompilerTest, CostlyGrammarsHoldUpNeitherACachedNorACheapOneNorTheEnd) {
  MemoryBudget budget(1024 * kMiB);
  std::vector<Request> costly;
  {
    GrammarCompiler compiler(VocabularyWithWords, budget);
    ASSERT_OK(Request(compiler, RegexSource("x+")).Wait());
    for (int i = 0; i < 4; ++i) costly.emplace_back(compiler, EndlessSource(i));
    EXPECT_TRUE(IsCached(compiler, RegexSource("x+")));
    EXPECT_OK(Request(compiler, RegexSource("y+")).Wait());
    for (const Request& request : costly) EXPECT_TRUE(request.pending());
  }
  for (Request& request : costly) {
    EXPECT_FALSE(request.pending());
    request.Cancel();
  }
  EXPECT_EQ(budget.used(), 0);
}

TEST(GrammarCompilerTest, ACompilationStopsWhenItsLastRequestCancels) {
  MemoryBudget budget(256 * kMiB);
  GrammarCompiler compiler(VocabularyWithWords, budget);
  // A compilation reserves its source until it ends. This one's is larger than the caches can be.
  const size_t source_bytes = 2 * budget.cache_limit();
  GrammarSource source = EndlessSource(0);
  source.output.regex->reserve(source_bytes);
  Request first(compiler, std::move(source));
  Request second(compiler, EndlessSource(0));
  WaitUntil([&] { return budget.used() >= source_bytes + kMiB / 16; });
  first.Cancel();
  first.Cancel();
  EXPECT_FALSE(first.pending());
  EXPECT_TRUE(second.pending());
  second.Cancel();
  EXPECT_FALSE(second.pending());
  WaitUntil([&] { return budget.used() < source_bytes; });
}

// A compiler whose threads wait for their vocabulary until Open is called.
class HeldCompilerTest : public ::testing::Test {
 protected:
  void Open() { gate_.set_value(); }

  MemoryBudget budget_{1024 * kMiB};
  std::promise<void> gate_;
  GrammarCompiler compiler_{[this] {
                              gate_.get_future().wait();
                              return ByteVocabulary();
                            },
                            budget_};
};

TEST_F(HeldCompilerTest, RequestsForOneGrammarShareACompilationThatOutlivesTheFirst) {
  Request first(compiler_, RegexSource("x+"));
  const size_t one_job = budget_.used();
  Request second(compiler_, RegexSource("x+"));
  EXPECT_GT(one_job, 0);
  EXPECT_EQ(budget_.used(), one_job);
  first.Cancel();
  Open();
  EXPECT_OK(second.Wait());
}

TEST_F(HeldCompilerTest, TooManyWaitingRequestsAreRefused) {
  const GrammarSource source = RegexSource("x+");
  std::vector<Request> requests;
  for (int i = 0; i <= 2048; ++i) requests.emplace_back(compiler_, source);
  EXPECT_EQ(requests.back().Wait().status().code(), absl::StatusCode::kResourceExhausted);
  requests[0].Cancel();
  Request in_its_place(compiler_, source);
  Open();
  EXPECT_OK(requests[2047].Wait());
  EXPECT_OK(in_its_place.Wait());
}

TEST(GrammarCompilerTest, AGrammarThatIsCachedAsNotStrictIsStillRefusedAsStrict) {
  MemoryBudget budget(1024 * kMiB);
  GrammarCompiler compiler(ByteVocabulary, budget);
  GrammarSource source = ToolsSource("hermes", /*must_call=*/true, 0, 0);
  source.rules.tools = {{"f", R"({"properties":{"a":{"uniqueItems":true}}})"}};
  EXPECT_OK(Request(compiler, source).Wait());
  source.rules.tools[0].strict = true;
  EXPECT_THAT(Request(compiler, source).Wait(), FailsWith("`uniqueItems` cannot be enforced"));
}

TEST(GrammarMemoryTest, TheCachesKeepTheirLimitAndAnEvictedGrammarStaysReservedWhileInUse) {
  MemoryBudget budget(32 * kMiB);
  std::optional<GrammarCompiler> compiler(std::in_place, ByteVocabulary, budget);
  const auto source = [](int i) { return SchemaSource(ObjectSchema(40, true, absl::StrCat(i))); };
  std::shared_ptr<Constraint> in_use = Unwrap(Request(*compiler, source(0)).Wait());
  for (int i = 1; i < 40; ++i) {
    ASSERT_OK(Request(*compiler, source(i)).Wait());
    EXPECT_TRUE(IsCached(*compiler, source(1)));
  }
  const size_t used = budget.used();
  EXPECT_FALSE(IsCached(*compiler, source(0)));
  compiler.reset();
  const size_t one_grammar = budget.used();
  EXPECT_GT(one_grammar, 0);
  EXPECT_LE(used - one_grammar, budget.cache_limit());
  EXPECT_GT(used - one_grammar, budget.cache_limit() / 2);
  in_use.reset();
  EXPECT_EQ(budget.used(), 0);
}

TEST(GrammarMemoryTest, ACompilationWithoutRoomGetsTheErrorOfTheBudget) {
  MemoryBudget budget(32 * kMiB);
  GrammarCompiler compiler(ByteVocabulary, budget);
  // The grammar for these 20 KB has hundreds of thousands of rules.
  const std::string counted = R"({"minProperties":1,"maxProperties":500,)" +
                              ObjectSchema(1000, /*required=*/false).substr(1);
  EXPECT_EQ(Request(compiler, SchemaSource(counted)).Wait().status().code(),
            absl::StatusCode::kOutOfRange);

  const GrammarSource source = SchemaSource(ObjectSchema(1000, /*required=*/true));
  MemoryReservation others(budget);
  others.Resize(27 * kMiB);
  EXPECT_EQ(Request(compiler, source).Wait().status().code(), absl::StatusCode::kResourceExhausted);
  others.Resize(0);
  EXPECT_OK(Request(compiler, source).Wait());
}

TEST(ConstraintTest, CancellingOneChoiceStopsTheMasksOfAll) {
  MemoryBudget budget(256 * kMiB);
  GrammarCompiler compiler(ByteVocabulary, budget);
  const auto constraint = Unwrap(Request(compiler, RegexSource(R"((\w+\s*){1,20}\.)")).Wait());
  const auto sibling = constraint->Sibling();
  // Left alone, this would go on until it had used up its CPU time or the budget.
  std::jthread masks([&] { sibling->Masks(0, std::vector<TokenId>(100'000, 'a'), {}); });
  constraint->Cancel();
  masks.join();
  EXPECT_EQ(sibling->status().code(), absl::StatusCode::kCancelled);
}

TEST(GrammarMemoryTest, MatchersThatGrowFastAreRefusedAndGiveTheirMemoryBack) {
  MemoryBudget budget(8 * kMiB);
  GrammarCompiler compiler(ByteVocabulary, budget);
  const auto constraint = Unwrap(Request(compiler, RegexSource(R"((\w+\s*){1,20}\.)")).Wait());
  const size_t idle = budget.used();
  const std::vector<TokenId> output(60, 'a');
  std::vector<std::shared_ptr<Constraint>> choices;
  do {
    choices.push_back(constraint->Sibling());
    choices.back()->Masks(0, output, {});
    ASSERT_LE(budget.used(), budget.limit());
  } while (choices.back()->status().ok() && choices.size() < 128);
  EXPECT_EQ(choices.back()->status().code(), absl::StatusCode::kOutOfRange);
  choices.clear();
  EXPECT_EQ(budget.used(), idle);
}

TEST(GrammarMemoryTest, AnOrdinaryMatcherGoesOnWhenTheBudgetIsFullButNotWithoutBound) {
  MemoryBudget budget(64 * kMiB);
  GrammarCompiler compiler(ByteVocabulary, budget);
  const auto constraint = Unwrap(Request(compiler, RegexSource("[a-z]+")).Wait());
  MemoryReservation others(budget);
  others.Resize(budget.limit());
  const size_t before = budget.used();
  constraint->Masks(0, std::vector<TokenId>(20'000, 'a'), {});
  EXPECT_OK(constraint->status());
  EXPECT_GT(budget.used(), before + MemoryBudget::kSmallBytes);
  constraint->Masks(0, std::vector<TokenId>(1'000'000, 'a'), {});
  EXPECT_EQ(constraint->status().code(), absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace shardwell
