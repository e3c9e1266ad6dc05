#include "worker/model_source.h"

#include <utility>

#include "base/file.h"
#include "base/status.h"
#include "checkpoint/declared_schemes.h"
#include "checkpoint/model_files.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

// `config_json` is the config.json that lies beside the weights.
absl::StatusOr<std::unique_ptr<WeightSource>> OpenWeights(const rank::Assign& assign,
                                                          const ModelConfig& config,
                                                          const std::string& config_json,
                                                          const std::string& model,
                                                          const std::string& revision) {
  if (assign.dummy_weights()) {
    ASSIGN_OR_RETURN(auto declared, DeclaredSchemes::Read(config_json));
    return MakeDummyWeights(/*seed=*/0, config.dtype, std::move(declared));
  }
  ASSIGN_OR_RETURN(const ModelFiles files,
                   ModelFiles::Open({model, revision, assign.download_directory()}));
  ASSIGN_OR_RETURN(const auto paths, files.FetchWeights());
  return OpenCheckpoint(paths, UserCacheDirectory() + "/shardwell/fingerprints");
}

std::string StampOf(const ModelSource& source) {
  return source.weights->Stamp() + (source.mtp_weights ? source.mtp_weights->Stamp() : "");
}

}  // namespace

absl::StatusOr<ModelConfig> ModelConfigOf(const rank::Assign& assign) {
  ASSIGN_OR_RETURN(ModelConfig config, ParseModelConfig(assign.config_json()));
  if (assign.speculation().has_mtp()) {
    RETURN_IF_ERROR(AddMtpModule(assign.speculation().mtp().config_json(), config));
  }
  return config;
}

absl::StatusOr<ModelSource> ModelSource::Open(const rank::Assign& assign, ModelConfig config) {
  ModelSource source{.config = std::move(config)};
  ASSIGN_OR_RETURN(source.weights, OpenWeights(assign, source.config, assign.config_json(),
                                               assign.model(), assign.revision()));
  if (const rank::MtpModule& mtp = assign.speculation().mtp(); !mtp.model().empty()) {
    ASSIGN_OR_RETURN(source.mtp_weights, OpenWeights(assign, source.config, mtp.config_json(),
                                                     mtp.model(), mtp.revision()));
  }
  source.stamp = StampOf(source);
  return source;
}

absl::Status ModelSource::CheckUnchanged() const {
  if (StampOf(*this) == stamp) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the checkpoint's files have changed since they were opened; to serve new weights, use POST "
      "/update_weights_from_disk");
}

absl::StatusOr<std::string> ModelSource::Fingerprint(const std::atomic<bool>& cancelled) const {
  ASSIGN_OR_RETURN(const Digest model, weights->Fingerprint(cancelled));
  if (mtp_weights == nullptr) return ToHex(model);
  ASSIGN_OR_RETURN(const Digest mtp, mtp_weights->Fingerprint(cancelled));
  return ToHex(JointFingerprint(model, mtp));
}

}  // namespace shardwell
