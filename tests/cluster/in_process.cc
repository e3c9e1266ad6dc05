#include "tests/cluster/in_process.h"

#include <utility>

#include "absl/log/check.h"
#include "absl/time/clock.h"

namespace shardwell {

ClusterOptions TinyCluster(int size, int groups, const std::string& store, TinyLayer first_layer) {
  ClusterOptions options{
      .sizes = {size, groups}, .timeouts = {.heartbeat = absl::Hours(1)}, .own_spares = 0};
  rank::Assign& assign = options.assignment;
  assign.set_config_json(R"({
      "model_type": "qwen3", "vocab_size": 97, "hidden_size": 16, "intermediate_size": 24,
      "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "num_hidden_layers": 2,
      "use_sliding_window": true, "sliding_window": 40,
      "layer_types": ["sliding_attention", "full_attention"], "num_nextn_predict_layers": 1})");
  if (first_layer == TinyLayer::kRecurrent) {
    assign.set_config_json(R"({
        "model_type": "qwen3_5_text", "vocab_size": 97, "hidden_size": 16, "intermediate_size": 24,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "num_hidden_layers": 2,
        "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8,
        "linear_value_head_dim": 8, "full_attention_interval": 2, "mtp_num_hidden_layers": 1})");
    assign.set_state_memory_fraction(0.5F);
  }
  assign.set_dummy_weights(true);
  assign.set_sampled_vocab(kTinyVocab);
  assign.set_max_model_len(400);
  assign.set_max_sequences(6);
  assign.set_max_batched_tokens(100);
  assign.mutable_speculation()->set_max_drafts(2);
  assign.mutable_speculation()->mutable_mtp()->set_config_json(assign.config_json());
  rank::Cache& cache = *assign.mutable_cache();
  cache.set_store(store);
  cache.set_max_bytes(1 << 20);
  cache.set_host_bytes(100'000);
  cache.set_restore_wait_ms(60'000);
  return options;
}

Cluster::Events IgnoredEvents() {
  const auto ignore = [](const auto&... /*news*/) {};
  return {ignore, ignore, ignore, ignore};
}

InProcessWorker::InProcessWorker(Engine& engine,
                                 std::function<void(const rank::CoordinatorMessage&)> tap)
    : engine_(engine), tap_(std::move(tap)) {
  to_worker_.Post([this] { Connect(); });
}

InProcessWorker::~InProcessWorker() {
  to_worker_.Drain();
  to_engine_.Drain();
}

void InProcessWorker::Connect() {
  const auto stream = std::make_shared<Stream>();
  stream_ = stream;
  const auto send_to_worker = [this, stream](SharedMessage message) {
    to_worker_.Post([this, stream, message = std::move(message)] {
      if (stream == stream_) Receive(*message);
    });
  };
  send_ = [this, stream, send_to_worker](rank::WorkerMessage message) {
    to_engine_.Post([this, stream, send_to_worker, message = std::move(message)] {
      if (!message.has_registration()) return engine_.Deliver(stream->id, message);
      stream->id = engine_.Attach({.send = send_to_worker, .close = [] {}}, message.registration());
    });
  };
  worker_.Connect(send_);
}

void InProcessWorker::Receive(const rank::CoordinatorMessage& message) {
  if (tap_) tap_(message);
  if (!message.has_dismiss()) {
    CHECK_OK(worker_.Handle(message));
    return;
  }
  CHECK_EQ(message.dismiss().error(), "");
  Disconnect();
  CHECK(worker_.FlushSaves(absl::Now() + absl::Minutes(2)));
  Connect();
}

void InProcessWorker::Disconnect() {
  to_engine_.Post([this, stream = std::exchange(stream_, nullptr)] { engine_.Detach(stream->id); });
  CHECK(worker_.Disconnect());
}

void InProcessWorker::BreakStream() {
  to_worker_.Post([this] {
    Disconnect();
    Connect();
  });
}

void InProcessWorker::Leave() {
  to_worker_.Post([this] {
    rank::WorkerMessage message;
    message.mutable_leaving();
    send_(std::move(message));
  });
}

}  // namespace shardwell
