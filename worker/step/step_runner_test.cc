// A row has the same bits as prefill, decode or verify, on the real decoder: with the CPU's
// kernels, and with CUDA's on the emulator.
#include "worker/step/step_runner.h"

#include <cmath>
#include <functional>
#include <future>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "base/host.h"
#include "base/mix.h"
#include "base/testing/testing.h"
#include "checkpoint/adapter_format.h"
#include "kernels/cpu/host_collective.h"
#include "kernels/cpu/shared_memory_exchange.h"
#include "kernels/testing.h"
#include "model/parse_config.h"
#include "worker/device.h"
#include "worker/speculation/mtp_drafter.h"

namespace shardwell {
namespace {

constexpr int kVocab = 97;
constexpr int kPrompt = 250;
constexpr int kLength = 290;  // Past the edge of an attention split.
constexpr int kPages = 19;
constexpr int kLogprobs = 2;

constexpr std::string_view kConfig = R"({
    "model_type": "qwen3", "vocab_size": 97, "hidden_size": 40, "intermediate_size": 51,
    "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 16, "num_hidden_layers": 2,
    "num_nextn_predict_layers": 1})";

// Tokens, and the likeliest logprobs at each, as bytes.
struct Trace {
  std::vector<TokenId> tokens;
  std::vector<std::string> logprobs;

  friend bool operator==(const Trace&, const Trace&) = default;
};

rank::SlotInit Request(std::span<const TokenId> tokens = {}) {
  rank::SlotInit init;
  for (int i = 0; i < kPrompt && tokens.empty(); ++i)
    init.add_tokens(static_cast<int>(Mix(1, i) % kVocab));
  init.mutable_tokens()->Add(tokens.begin(), tokens.end());
  init.set_prompt_length(init.tokens_size());
  init.set_max_length(std::max(kLength, init.tokens_size() + 1));
  rank::Sampling& sampling = *init.mutable_sampling();
  sampling.set_temperature(0.9F);
  sampling.set_top_p(0.95F);
  sampling.set_min_p(0.02F);
  sampling.set_repetition_penalty(1.3F);
  sampling.set_frequency_penalty(0.4F);
  sampling.set_logprobs(kLogprobs);
  return init;
}

// Returns a random adapter that changes every module.
std::string RandomAdapter(int rank, int seed) {
  const std::vector<float> values = Dense::Random(rank, 200, seed, 0.1F).values;
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               std::span(values).size_bytes());
  AdapterModules modules;
  for (const auto& [name, shape] : AdapterTargetsOf(Unwrap(ParseModelConfig(kConfig)))) {
    modules[name] = {.shape = shape,
                     .rank = rank,
                     .a = bytes.substr(0, sizeof(float) * rank * shape.inputs),
                     .b = bytes.substr(bytes.size() - sizeof(float) * rank * shape.outputs)};
  }
  return PackAdapter(modules);
}

// Returns up to `limit` drafts that follow `tokens`.
using Guess = std::function<std::vector<TokenId>(std::span<const TokenId> tokens, int limit)>;

class ScriptedDrafter final : public Drafter {
 public:
  explicit ScriptedDrafter(Guess guess) : guess_(std::move(guess)) {}

  void StartSequence(const Slot& /*slot*/) override {}
  absl::Status Draft(std::span<DraftRequest> requests, Collective& /*collective*/) override {
    for (auto& [slot, length, drafts] : requests) drafts = guess_(slot->tokens(), length);
    return absl::OkStatus();
  }

 private:
  const Guess guess_;
};

// Counts the calls of AllReduce, which an eager forward pass makes and a graph's replay does not.
class CountingCollective final : public Collective {
 public:
  explicit CountingCollective(std::unique_ptr<Collective> real) : real_(std::move(real)) {}

  absl::Status AllReduce(View values) override {
    ++sums;
    return real_->AllReduce(values);
  }
  absl::Status AllGather(View own, View all, const Shares& columns) override {
    return real_->AllGather(own, all, columns);
  }
  absl::Status AllGatherExperts(View rows, const Routes& routes, const Shares& experts) override {
    return real_->AllGatherExperts(rows, routes, experts);
  }
  void Abort() override { real_->Abort(); }

  int sums = 0;

 private:
  const std::unique_ptr<Collective> real_;
};

class Model {
 public:
  struct Options {
    std::string device;
    int threads = 1;
    Guess guess;
    bool graphs = true;
    bool mtp = false;
    int rank = 0;
    std::unique_ptr<Exchange> exchange;  // With one, there are two ranks.
    DecoderOptions decoder;
  };

  explicit Model(Options options)
      : backend_(Unwrap(OpenDevice({options.device, options.threads}, {.deterministic = true}))) {
    const BatchLimits limits{2, 512, 300};
    ModelConfig config = Unwrap(ParseModelConfig(kConfig));
    if (options.mtp) CHECK_OK(AddMtpModule(kConfig, config));
    const Sharding sharding(config, options.rank, options.exchange ? 2 : 1);
    collective_ =
        std::make_unique<CountingCollective>(MakeHostCollective(std::move(options.exchange)));
    decoder_ = std::make_unique<Decoder>(config, sharding, *backend_, options.decoder);
    CHECK_OK(decoder_->Load({*MakeDummyWeights(1, DType::kBF16)}, {}));
    CHECK_OK(decoder_->Allocate(DType::kBF16, limits));
    cache_ = Unwrap(KvCache::Create(*backend_, decoder_->cache_shares(), 2 * kPages));
    context_ = std::make_unique<StepContext>(*backend_, *decoder_, cache_, limits);
    std::unique_ptr<Drafter> drafter;
    if (options.guess) drafter = std::make_unique<ScriptedDrafter>(options.guess);
    if (options.mtp) drafter = Unwrap(MtpDrafter::Create(*context_, kVocab));
    runner_ = Unwrap(StepRunner::Create({kVocab, std::move(drafter), /*max_drafts=*/5}, *context_));
    if (options.graphs && backend_->traits().has_graphs) {
      CHECK_OK(runner_->CaptureGraphs(*collective_).status());
    }
  }

  // With `company`, another sequence is in the same batches, three tokens at a time.
  Trace Generate(const rank::SlotInit& init, int chunk, int drafts = 0, bool company = false) {
    Trace trace;
    for (bool first = true; init.tokens_size() + trace.tokens.size() < init.max_length();
         first = false) {
      rank::StepPlan plan;
      rank::SlotInit other = init;
      if (company_adapter) other.set_adapter_slot(*company_adapter);
      if (company) AddRow(plan, 1, first ? &other : nullptr, 3, 0);
      AddRow(plan, 0, first ? &init : nullptr, chunk, drafts);
      const int sums = collective_->sums;
      const rank::RowResult row = *Unwrap(runner_->Run(plan, *collective_)).rows().rbegin();
      trace.tokens.insert(trace.tokens.end(), row.tokens().begin(), row.tokens().end());
      for (const auto& logprobs :
           init.sampling().has_prompt_logprobs() ? row.prompt_logprobs() : row.logprobs()) {
        trace.logprobs.push_back(logprobs.SerializeAsString());
      }
      ++steps;
      if (collective_->sums == sums) ++replays;
      drafted += row.drafted();
    }
    return trace;
  }

  // Runs a sequence's first step, or with a null `init` its next one.
  absl::StatusOr<rank::StepResult> Step(const rank::SlotInit* init, int tokens) {
    rank::StepPlan plan;
    AddRow(plan, 0, init, tokens, 0);
    return runner_->Run(plan, *collective_);
  }

  StepRunner& runner() { return *runner_; }

  // Whether a binding has been given a sequence's pages, the second of which is never page 0.
  bool HasUsed(const GpuKvBinding GpuKvCacheSet::* binding) const {
    uint32_t pages[2] = {};
    CHECK_OK(
        backend_->Download((context_->bindings.*binding).page_tables()[0], pages, sizeof(pages)));
    return pages[1] != 0;
  }

  std::optional<int> company_adapter;  // By default the company has the sequence's own.
  int replays = 0;
  int steps = 0;
  int drafted = 0;

 private:
  static void AddRow(rank::StepPlan& plan, int slot, const rank::SlotInit* init, int tokens,
                     int drafts) {
    rank::Row& row = *plan.add_rows();
    row.set_slot(slot);
    row.set_tokens(tokens);
    row.set_max_drafts(drafts);
    if (init != nullptr) *row.mutable_init() = *init;
    rank::PageTableUpdate& table = *row.add_page_tables();
    for (int p = 0; p < kPages; ++p) table.add_pages(2 * p + slot);
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Decoder> decoder_;
  KvCache cache_;
  std::unique_ptr<StepContext> context_;
  std::unique_ptr<StepRunner> runner_;
  std::unique_ptr<CountingCollective> collective_;
};

class StepRunnerTest : public testing::TestWithParam<std::string> {
 protected:
  const Trace plain_ = Model({GetParam(), 1}).Generate(Request(), kPrompt);
};

TEST_P(StepRunnerTest, ChunksThreadsAndCompanyChangeNothing) {
  ASSERT_EQ(plain_.logprobs.size(), kLength - kPrompt);
  for (int chunk : {1, 7, 16, 100}) {
    EXPECT_TRUE(Model({GetParam(), 3}).Generate(Request(), chunk, 0, /*company=*/true) == plain_)
        << chunk;
  }
}

TEST_P(StepRunnerTest, PrefillGivesTheBitsThatDecodeGave) {
  rank::SlotInit whole = Request();
  whole.mutable_tokens()->Add(plain_.tokens.begin(), plain_.tokens.end());
  whole = Request(whole.tokens());
  whole.mutable_sampling()->set_prompt_logprobs(kLogprobs);
  const Trace scored = Model({GetParam(), 2}).Generate(whole, kLength);
  EXPECT_TRUE(std::ranges::equal(std::span(scored.logprobs).subspan(kPrompt - 1), plain_.logprobs));
}

// Knows what follows the prompt. A draft is wrong where `wrong` says so of its place in the output.
Guess Knowing(const Trace& trace, const std::function<bool(size_t)>& wrong) {
  return [&trace, wrong](std::span<const TokenId> tokens, int limit) {
    std::vector<TokenId> drafts(limit);
    for (size_t i = 0, at = tokens.size() - kPrompt; i < drafts.size(); ++i, ++at) {
      drafts[i] = (trace.tokens.at(at) + (wrong(at) ? 1 : 0)) % kVocab;
    }
    return drafts;
  };
}

TEST_P(StepRunnerTest, VerifyGivesTheBitsThatDecodeGaveWithAnyDrafterAtAnyLength) {
  for (const float temperature : {0.0F, 0.9F}) {
    rank::SlotInit request = Request();
    request.mutable_sampling()->set_temperature(temperature);
    Model plain_model({GetParam(), 1});
    const Trace plain = plain_model.Generate(request, kPrompt);
    Model perfect({GetParam(), 2, Knowing(plain, [](size_t /*at*/) { return false; })});
    Model wrong({GetParam(), 2, Knowing(plain, [](size_t /*at*/) { return true; })});
    Model random({GetParam(), 2, Knowing(plain, [](size_t at) { return Mix(5, at) % 3 == 0; })});
    Model mtp({.device = GetParam(), .mtp = true});
    // After the first round the prompt is in the pages, as after a hit.
    for (int drafts = 1; drafts <= 5; ++drafts, request.set_computed(kPrompt - 1)) {
      SCOPED_TRACE(testing::Message() << drafts << " drafts at temperature " << temperature);
      for (Model* model : {&perfect, &wrong, &random, &mtp}) {
        model->steps = model->drafted = 0;
        EXPECT_TRUE(model->Generate(request, kPrompt, drafts) == plain);
        EXPECT_GT(model->drafted, 0);
      }
      EXPECT_EQ(perfect.steps, CeilDiv(kLength - kPrompt, drafts + 1));
      EXPECT_EQ(wrong.steps, kLength - kPrompt);
    }
    EXPECT_TRUE(mtp.HasUsed(&GpuKvCacheSet::mtp));
    EXPECT_TRUE(mtp.HasUsed(&GpuKvCacheSet::decode_mtp));
  }
}

TEST_P(StepRunnerTest, RejectionsOnEachSideOfAPageEdgeChangeNothingInAMixedBatch) {
  for (const int edge : {255, 256, 257}) {
    Model model({GetParam(), 2, Knowing(plain_, [edge](size_t at) {
                   return (kPrompt + at) % kPageTokens == edge % kPageTokens;
                 })});
    EXPECT_TRUE(model.Generate(Request(), kPrompt, 4, /*company=*/true) == plain_) << edge;
  }
}

// Without ResetDecodeAfterMtp, `causal` would find its lengths stale, and fail its CHECK.
TEST_P(StepRunnerTest, PlainDecodeAfterADraftedBlockStartsWhereTheBlockEnded) {
  const Guess perfect = Knowing(plain_, [](size_t /*at*/) { return false; });
  int calls = 0;
  const Guess now_and_then = [&](std::span<const TokenId> tokens, int limit) {
    return perfect(tokens, ++calls % 3 == 0 ? limit : 0);
  };
  Model model({GetParam(), 2, now_and_then});
  EXPECT_TRUE(model.Generate(Request(), kPrompt, 3) == plain_);
  EXPECT_GT(model.drafted, 10);
}

TEST_P(StepRunnerTest, ASlotIsRebuiltFromItsTokens) {
  rank::SlotInit resumed = Request();
  resumed.mutable_tokens()->Add(plain_.tokens.begin(), plain_.tokens.begin() + 7);
  EXPECT_TRUE(std::ranges::equal(Model({GetParam(), 1}).Generate(resumed, 64).tokens,
                                 std::span(plain_.tokens).subspan(7)));
}

INSTANTIATE_TEST_SUITE_P(Devices, StepRunnerTest, testing::Values("cpu", "cuda"),
                         [](const auto& device) { return device.param; });

TEST(GraphsTest, ReplaysGiveTheTokensOfEagerPassesAsPagesAndLengthsChange) {
  Model eager({.device = "cuda", .graphs = false});
  Model graphed({.device = "cuda"});
  // The steps have 21 or 19 tokens, padded to 24, and then 4.
  EXPECT_TRUE(graphed.Generate(Request(), 18, 0, /*company=*/true) ==
              eager.Generate(Request(), kPrompt));
  EXPECT_EQ(eager.replays, 0);
  EXPECT_EQ(graphed.replays, graphed.steps);
}

class AdaptersAndPoolingTest : public testing::TestWithParam<std::string> {
 protected:
  static rank::SlotInit ShortRequest(int max_length) {
    rank::SlotInit init = Request(std::span<const TokenId>(Request().tokens()).first(21));
    init.set_max_length(max_length);
    return init;
  }
};

TEST_P(AdaptersAndPoolingTest, OnlyASequencesOwnAdapterChangesItsBits) {
  rank::SlotInit request = ShortRequest(/*max_length=*/24);
  const Trace base = Model({.device = GetParam(), .graphs = false}).Generate(request, 21);
  Model mixed({.device = GetParam(), .threads = 3, .decoder = {2, 8}});
  ASSERT_OK(mixed.runner().LoadAdapter(0, RandomAdapter(3, 1)));
  ASSERT_OK(mixed.runner().LoadAdapter(1, RandomAdapter(8, 2)));
  mixed.company_adapter = 0;
  EXPECT_TRUE(mixed.Generate(request, 8, 0, /*company=*/true) == base);

  Model alone({.device = GetParam(), .graphs = false, .decoder = {1, 20}});
  ASSERT_OK(alone.runner().LoadAdapter(0, RandomAdapter(8, 2)));
  request.set_adapter_slot(0);
  const Trace adapted = alone.Generate(request, 21);
  EXPECT_NE(adapted.logprobs, base.logprobs);
  request.set_adapter_slot(1);
  EXPECT_TRUE(mixed.Generate(request, 8, 0, /*company=*/true) == adapted);
  EXPECT_EQ(mixed.replays, GetParam() == "cuda" ? mixed.steps : 0);

  EXPECT_THAT(mixed.runner().LoadAdapter(1, RandomAdapter(9, 2)), FailsWith("--max-lora-rank"));
  EXPECT_THAT(mixed.Step(&request, 21), FailsWith("slot 1 is empty"));
  EXPECT_THAT(mixed.runner().LoadAdapter(2, ""), FailsWith("no adapter slot 2"));
}

TEST_P(AdaptersAndPoolingTest, APooledVectorDoesNotDependOnTheChunks) {
  Model model({.device = GetParam(), .graphs = false, .decoder = {.pooler = Pooler::Options()}});
  rank::SlotInit request = ShortRequest(/*max_length=*/21);
  for (const rank::Pooling pooling : {rank::LAST_TOKEN, rank::FIRST_TOKEN, rank::MEAN}) {
    request.mutable_sampling()->set_pooling(pooling);
    const rank::RowResult whole = Unwrap(model.Step(&request, 21)).rows(0);
    EXPECT_EQ(whole.pooled_size(), 40);
    EXPECT_EQ(Unwrap(model.Step(&request, 20)).rows(0).pooled_size(), 0);
    EXPECT_EQ(Unwrap(model.Step(nullptr, 1)).rows(0).SerializeAsString(),
              whole.SerializeAsString());
  }
  request.set_computed(16);
  EXPECT_THAT(model.Step(&request, 5), FailsWith("cannot pool"));
}

INSTANTIATE_TEST_SUITE_P(Devices, AdaptersAndPoolingTest, testing::Values("cpu", "cuda"),
                         [](const auto& device) { return device.param; });

// Raises all that its rank sends by one unit in the last place.
class NudgingExchange final : public Exchange {
 public:
  explicit NudgingExchange(std::unique_ptr<Exchange> real) : real_(std::move(real)) {}

  float* Outbox() override { return real_->Outbox(); }
  void Abort() override { real_->Abort(); }
  absl::StatusOr<std::span<const float* const>> Swap(int count) override {
    for (float& value : std::span(Outbox(), count)) value = std::nextafter(value, INFINITY);
    return real_->Swap(count);
  }

 private:
  const std::unique_ptr<Exchange> real_;
};

TEST(TwoRanksTest, TheyAgreeToTheBitThoughOneComputesOtherLogits) {
  const auto run = [](bool nudges) {
    const std::string id = RandomId();
    const auto generate = [&](int rank) {
      std::unique_ptr<Exchange> exchange = Unwrap(OpenSharedMemoryExchange({id, rank, 2}));
      if (nudges && rank == 1) exchange = std::make_unique<NudgingExchange>(std::move(exchange));
      return Model({.device = "cpu", .mtp = true, .rank = rank, .exchange = std::move(exchange)})
          .Generate(Request(), 100, 3);
    };
    std::future<Trace> second = std::async(std::launch::async, generate, 1);
    Trace first = generate(0);
    EXPECT_EQ(first, second.get());
    return first;
  };
  EXPECT_NE(run(true).logprobs, run(false).logprobs);
}

}  // namespace
}  // namespace shardwell
