// Implements Backend on the CPU, by dividing each operation's rows or tiles among a thread pool.
#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/delta_net.h"
#include "kernels/cpu/for_each_row.h"
#include "kernels/cpu/latent_attention.h"
#include "kernels/cpu/lora.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/paged_kv.h"
#include "kernels/cpu/rounded_matmul.h"
#include "kernels/cpu/row_ops.h"
#include "kernels/cpu/sampler.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host_backend.h"

namespace shardwell {
namespace cpu {
namespace {

// Increase this with any change to the bits that a kernel writes. It is part of the numerics id, by
// which the store tells exact KV from inexact. Each kind of CpuArithmetic has a revision of its
// own, in Numerics.
constexpr int kKernelRevision = 1;

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(int threads, CpuArithmetic arithmetic)
      : arithmetic_(arithmetic), threads_(threads), soloists_(threads), samplers_(threads) {}

  std::string Numerics() const override {
    return absl::StrCat("cpu-", kKernelRevision, "-", InstructionSet(),
                        arithmetic_.bf16 ? "-bf16-2" : "",
                        arithmetic_.byte_inputs ? "-int8-1" : "");
  }

  absl::StatusOr<Matrices> LoadMatrices(std::span<const MatrixSource> sources) override {
    Matrices matrices;
    for (const MatrixSource& source : sources) {
      ASSIGN_OR_RETURN(matrices.emplace_back(), AllocateMatrix(source));
    }
    // Each task packs one panel of one matrix.
    const int panels = CeilDiv(sources[0].outputs, PanelWidth());
    std::vector<std::vector<std::byte>> staging(threads_.threads());
    std::vector<absl::Status> statuses(threads_.threads());
    threads_.Run(static_cast<int>(sources.size()) * panels, [&](int task, int thread) {
      if (!statuses[thread].ok()) return;
      auto& matrix = static_cast<PackedMatrix&>(*matrices[task / panels]);
      statuses[thread] = matrix.FillPanel(sources[task / panels], task % panels, staging[thread]);
    });
    for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
    return matrices;
  }

  size_t PageBytes(const KvShape& shape) const override { return PagedKv::PageBytes(shape); }

  absl::StatusOr<std::unique_ptr<KvPool>> CreateKvPool(const KvShape& shape, int pages) override {
    ASSIGN_OR_RETURN(Buffer memory, AllocateHugeHost(PageBytes(shape) * pages));
    return std::make_unique<PagedKv>(shape, std::move(memory));
  }

  absl::StatusOr<std::unique_ptr<AttentionKernels>> CreateAttention(
      const AttentionLayer& /*layer*/, const KvShape& shape,
      const BatchLimits& /*limits*/) override {
    return std::make_unique<Attention>(threads_, arithmetic_.bf16 && TakesBf16Attention(shape));
  }

  absl::StatusOr<std::unique_ptr<DeltaNetKernels>> CreateDeltaNet(
      const DeltaNetShape& shape, const BatchLimits& /*limits*/) override {
    return std::make_unique<DeltaNet>(shape, threads_);
  }

  absl::StatusOr<std::unique_ptr<LatentKernels>> CreateLatentAttention(
      const LatentShape& shape, const BatchLimits& /*limits*/) override {
    return std::make_unique<LatentAttention>(shape, row_loop(), threads_);
  }

  absl::StatusOr<std::unique_ptr<LoraKernels>> CreateLora(const LoraLayout& layout,
                                                          int max_tokens) override {
    return MakeLora(layout, max_tokens, threads_);
  }

  void Embed(const Matrix& table, Range held, const BatchView& batch, View out) override {
    ForEachRow(threads_, out, [&](int t) {
      const TokenId token = batch.token_ids[t];
      if (token >= held.begin && token < held.end) {
        static_cast<const PackedMatrix&>(table).ReadRow(token - held.begin, out.Row(t));
      } else {
        std::fill_n(out.Row(t), out.cols, 0.0F);
      }
    });
  }

  void RopeAngles(const BatchView& batch, const float* frequencies, float amplitude,
                  View out) override {
    const int half = out.cols / 2;
    ForEachRow(threads_, out, [&](int t) {
      for (int i = 0; i < half; ++i) {
        // The cosine and sine are computed in double and then rounded, so that C libraries that
        // differ in the last bit agree.
        const double angle = static_cast<float>(batch.positions[t]) * frequencies[i];
        out.Row(t)[i] = static_cast<float>(std::cos(angle)) * amplitude;
        out.Row(t)[half + i] = static_cast<float>(std::sin(angle)) * amplitude;
      }
    });
  }

  void AddAndNorm(View delta, View residual, const NormOptions& step, View out) override {
    ForEachRow(threads_, out, [&](int t) {
      AddAndNormRow(delta.cols > 0 ? delta.Row(t) : nullptr, step, out.cols, residual.Row(t),
                    out.Row(t));
    });
  }

  void MatMul(View in, const Matrix& weights, View out) override {
    const auto& matrix = static_cast<const PackedMatrix&>(weights);
    if (!matrix.input_order.empty()) in = Reorder(in, matrix.input_order);
    Multiply(in, matrix, out, threads_, rounded_inputs_);
  }

  // A head's matrix is too small to be worth dividing, so each goes whole to one thread.
  void MatMulHeads(View in, const Matrix& matrices, int heads, View out) override {
    threads_.Run(heads, [&](int head, int thread) {
      Multiply(in.PartOfColumns(head, heads),
               static_cast<const PackedMatrix&>(*MatricesOf(matrices)[head]),
               out.PartOfColumns(head, heads), soloists_[thread].alone,
               soloists_[thread].rounded_inputs);
    });
  }

  void Gate(const Gating& gating, View gate_up, View out) override {
    ForEachRow(threads_, out,
               [&](int t) { GateRow(gating, gate_up.Row(t), out.cols, out.Row(t)); });
  }

  void MultiplyBySigmoid(View logits, View values) override {
    ForEachRow(threads_, values, [&](int t) {
      MultiplyRowBySigmoid(logits.Row(t), logits.cols == 1, values.cols, values.Row(t));
    });
  }

  void SumExperts(View rows, const Routes& routes, bool accumulate, View out) override {
    ForEachRow(threads_, out, [&](int t) {
      if (!accumulate) std::fill_n(out.Row(t), out.cols, 0.0F);
      for (int i = t * routes.per_token; i < (t + 1) * routes.per_token; ++i) {
        if (!routes.Holds(routes.choices[i])) continue;
        AddScaledRow(rows.Row(routes.choice_rows[i]), routes.weights[i], out.cols, out.Row(t));
      }
    });
  }

  void CopyRows(View in, const RowMoves& moves, View out) override {
    ForEachRow(threads_, out.Rows({0, moves.count}), [&](int i) {
      std::copy_n(in.Row(moves.from != nullptr ? moves.from[i] : i), out.cols,
                  out.Row(moves.to != nullptr ? moves.to[i] : i));
    });
  }

  void CapLogits(float cap, View logits) override {
    ForEachRow(threads_, logits, [&](int t) { CapRow(cap, logits.cols, logits.Row(t)); });
  }

  absl::Status SampleRows(View logits, std::span<const SampleRow> rows,
                          std::span<Sample> out) override {
    threads_.Run(logits.rows, [&](int i, int thread) {
      out[i] = samplers_[thread].Run(rows[i], {logits.Row(i), static_cast<size_t>(logits.cols)});
    });
    return absl::OkStatus();
  }

 private:
  // What one thread needs to compute a product by itself.
  struct Soloist {
    ThreadPool alone{1};
    RoundedInputs rounded_inputs;
  };

  static void Multiply(View in, const PackedMatrix& matrix, View out, ThreadPool& threads,
                       RoundedInputs& rounded_inputs) {
    switch (matrix.packing) {
      case Packing::kSingles:
        return cpu::MatMul(in, matrix, out, threads);
      case Packing::kBf16Pairs:
        return Bf16MatMul(in, matrix, out, threads, rounded_inputs);
      case Packing::kIntegerPairs:
        return IntegerMatMul(in, matrix, out, threads, rounded_inputs);
      case Packing::kByteQuads:
        return ByteMatMul(in, matrix, out, threads, rounded_inputs);
    }
  }

  RowLoop row_loop() override { return std::bind_front(ForEachRow, std::ref(threads_)); }

  Packing PackingFor(const Encoding& encoding) const {
    if (encoding.values == Encoding::Values::kFp8 || encoding == Encoding::Float(DType::kBF16)) {
      return arithmetic_.bf16 ? Packing::kBf16Pairs : Packing::kSingles;
    }
    if (!encoding.quantized()) return Packing::kSingles;
    const bool in_bytes = arithmetic_.byte_inputs && encoding.value_bits() == 4;
    return in_bytes ? Packing::kByteQuads : Packing::kIntegerPairs;
  }

  // Returns a copy of `in` whose column k is in's column order[k]. It lasts until the next call.
  View Reorder(View in, std::span<const int32_t> order) {
    // The stride is an odd number of cache lines, so that a tile's rows use different cache sets.
    constexpr size_t kLineFloats = kCacheLineBytes / sizeof(float);
    const size_t stride = RoundUp(order.size(), kLineFloats) | kLineFloats;
    reordered_inputs_.resize(std::max(reordered_inputs_.size(), in.rows * stride));
    const View out{reordered_inputs_.data(), in.rows, in.cols, stride};
    ForEachRow(threads_, out, [&](int t) {
      std::ranges::transform(order, out.Row(t), [row = in.Row(t)](int32_t k) { return row[k]; });
    });
    return out;
  }

  // Returns a matrix with its shape, bias and memory. FillPanel then writes its weights and scales.
  absl::StatusOr<std::unique_ptr<PackedMatrix>> AllocateMatrix(const MatrixSource& source) {
    auto matrix = std::make_unique<PackedMatrix>();
    matrix->outputs = source.outputs;
    matrix->inputs = source.inputs;
    matrix->width = PanelWidth();
    matrix->packing = PackingFor(source.encoding);
    matrix->encoding = source.encoding;
    matrix->bias.assign(source.bias.begin(), source.bias.end());
    matrix->bias.resize(RoundUp(matrix->outputs, matrix->width));
    if (source.encoding.quantized()) matrix->row_scales.resize(matrix->bias.size());
    matrix->input_order.assign(source.input_order.begin(), source.input_order.end());
    ASSIGN_OR_RETURN(matrix->data, AllocateWeights(matrix->bytes()));
    return matrix;
  }

  // Takes memory for a matrix from a large slab. Matrices follow each other there, so that small
  // ones share huge pages, and so that prefetching past the end of one fetches the next.
  absl::StatusOr<Buffer> AllocateWeights(size_t bytes) {
    constexpr size_t kSlabBytes = size_t{1} << 30;
    if (bytes > slab_free_bytes_) {
      ASSIGN_OR_RETURN(slab_, AllocateHugeHost(std::max(bytes, kSlabBytes)));
      slab_free_bytes_ = std::max(bytes, kSlabBytes);
    }
    slab_free_bytes_ -= bytes;
    Buffer weights = slab_;
    slab_ = Buffer(weights, static_cast<char*>(weights.get()) + bytes);
    return weights;
  }

  const CpuArithmetic arithmetic_;
  ThreadPool threads_;
  RoundedInputs rounded_inputs_;
  std::vector<float> reordered_inputs_;
  // Each thread has one entry in each of these.
  std::vector<Soloist> soloists_;
  std::vector<Sampler> samplers_;
  // Points at the unused part of the current slab, and shares ownership of all of it.
  Buffer slab_;
  size_t slab_free_bytes_ = 0;
};

}  // namespace
}  // namespace cpu

CpuArithmetic FastestCpuArithmetic() {
  return {.bf16 = cpu::HasFastBf16(), .byte_inputs = cpu::HasByteProducts()};
}

std::unique_ptr<Backend> MakeCpuBackend(int threads, CpuArithmetic arithmetic) {
  return std::make_unique<cpu::CpuBackend>(threads, arithmetic);
}

}  // namespace shardwell
