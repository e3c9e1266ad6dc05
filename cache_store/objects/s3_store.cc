// Implements ObjectStore with the S3 client of AWS's SDK.
#include "cache_store/objects/s3_store.h"

#include <aws/core/utils/DNS.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/S3EndpointProvider.h>
#include <aws/s3/S3ErrorMarshaller.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>

#include <algorithm>
#include <iostream>
#include <sstream>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "base/status.h"
#include "cache_store/objects/aws_credentials.h"
#include "cache_store/objects/aws_profile.h"
#include "cache_store/objects/aws_sdk.h"

namespace shardwell {
namespace {

namespace s3 = Aws::S3::Model;
using Aws::S3::S3Client;

// Requests run in parallel, because one connection to S3 carries under 100 MB/s.
constexpr int kConnections = 16;
// A rank's restores, prefetches, saves and collection have threads of their own, and none should
// wait for another's connection. Connections are opened only as they are needed.
constexpr int kMaxOpenConnections = 256;

// Reads the parts of a file as one stream, without copying them. The SDK rewinds it for a retry.
class PartsBuffer final : public std::streambuf {
 public:
  explicit PartsBuffer(std::span<const std::string_view> parts) : parts_(parts) {
    for (const std::string_view part : parts) size_ += std::ssize(part);
  }

 private:
  int_type underflow() override {
    seekpos(position(), std::ios::in);
    return gptr() == egptr() ? traits_type::eof() : traits_type::to_int_type(*gptr());
  }

  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode mode) override {
    if (from == std::ios::cur) offset += position();
    if (from == std::ios::end) offset += size_;
    return seekpos(offset, mode);
  }

  pos_type seekpos(pos_type target, std::ios::openmode /*mode*/) override {
    const off_type offset = target;
    if (offset < 0 || offset > size_) return {off_type{-1}};
    setg(nullptr, nullptr, nullptr);
    part_start_ = 0;
    for (const std::string_view part : parts_) {
      if (offset < part_start_ + std::ssize(part)) {
        char* bytes = const_cast<char*>(part.data());  // Nothing writes through it.
        setg(bytes, bytes + (offset - part_start_), bytes + part.size());
        break;
      }
      part_start_ += std::ssize(part);
    }
    return target;
  }

  off_type position() const { return part_start_ + (gptr() - eback()); }

  const std::span<const std::string_view> parts_;
  off_type size_ = 0;
  off_type part_start_ = 0;  // The offset in the file of the part that is being read.
};

// Returns the region in which an error says that the bucket is, or an empty string. A redirect
// names it, and so does the refusal of a signature for another region.
std::string RegionNamedBy(const AwsError& error) {
  const int code = static_cast<int>(error.GetResponseCode());
  if (code != 301 && code != 307 && code != 400) return "";
  const std::string region = Aws::Client::S3ErrorMarshaller().ExtractRegion(error);
  // The region becomes a part of the host's name.
  return Aws::Utils::IsValidDnsLabel(region) ? region : "";
}

// Signs for a region such as `dc_1`, which other providers allow. The SDK's rules refuse it, since
// it could not be a part of a host's name.
class OddRegionEndpoints final : public Aws::S3::Endpoint::S3EndpointProvider {
 public:
  explicit OddRegionEndpoints(std::string region) : region_(std::move(region)) {}

  Aws::Endpoint::ResolveEndpointOutcome ResolveEndpoint(
      const Aws::Endpoint::EndpointParameters& parameters) const override {
    auto outcome = S3EndpointProvider::ResolveEndpoint(parameters);
    if (outcome.IsSuccess() && outcome.GetResult().GetAttributes()) {
      outcome.GetResult().AccessAttributes()->authScheme.SetSigningRegion(region_);
    }
    return outcome;
  }

 private:
  const std::string region_;
};

absl::Time TimeOf(const Aws::Utils::DateTime& time) { return absl::FromUnixMillis(time.Millis()); }

class S3Store final : public ObjectStore {
 public:
  S3Store(S3Location location, const Aws::S3::S3ClientConfiguration& config,
          std::shared_ptr<AwsCredentials> credentials)
      : location_(std::move(location)), config_(config), credentials_(std::move(credentials)) {
    UseRegion(config_.region);
  }

  absl::StatusOr<std::unique_ptr<StoredObject>> Get(const std::string& path,
                                                    uint64_t max_bytes) override {
    auto request = RequestFor<s3::GetObjectRequest>(path);
    request.SetRange(absl::StrCat("bytes=0-", max_bytes - 1));
    request.SetResponseStreamFactory([] { return Aws::New<std::stringstream>("S3Store"); });
    absl::StatusOr<s3::GetObjectResult> object = Send<s3::GetObjectResult>(
        "GET", [&](const S3Client& client) { return client.GetObject(request); });
    // S3 refuses every range of an empty object.
    if (absl::IsDataLoss(object.status())) return ObjectInMemory({path, 0, absl::UnixEpoch()}, "");
    RETURN_IF_ERROR(object.status());
    std::string body = std::move(dynamic_cast<std::stringstream&>(object->GetBody())).str();
    const std::string& range = object->GetContentRange();
    uint64_t size = body.size();
    if (!range.empty() && !absl::SimpleAtoi(range.substr(range.rfind('/') + 1), &size)) {
      return absl::UnknownError("the answer's Content-Range has no size");
    }
    return ObjectInMemory({path, size, TimeOf(object->GetLastModified())}, std::move(body));
  }

  absl::Status Put(const std::string& path, std::span<const std::string_view> parts) override {
    const auto put = [&](const S3Client& client) {
      PartsBuffer buffer(parts);
      auto request = RequestFor<s3::PutObjectRequest>(path);
      request.SetBody(std::make_shared<std::iostream>(&buffer));
      return client.PutObject(request);
    };
    return Send<s3::PutObjectResult>("PUT", put).status();
  }

  absl::Status Delete(const std::string& path) override {
    const auto erase = [&](const S3Client& client) {
      return client.DeleteObject(RequestFor<s3::DeleteObjectRequest>(path));
    };
    const absl::Status status = Send<s3::DeleteObjectResult>("DELETE", erase).status();
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

  absl::Status List(const std::string& folder, absl::FunctionRef<void(ObjectInfo)> visit) override {
    s3::ListObjectsV2Request request;
    request.SetBucket(location_.bucket);
    request.SetPrefix(location_.prefix + (folder.empty() ? "" : folder + "/"));
    const auto list = [&](const S3Client& client) { return client.ListObjectsV2(request); };
    while (true) {
      ASSIGN_OR_RETURN(const auto page, Send<s3::ListObjectsV2Result>("GET", list));
      // The SDK reads any other XML, or no body at all, as a listing with no fields.
      if (page.GetName().empty() && page.GetContents().empty()) {
        return absl::UnknownError(absl::StrCat(Describe(), " did not answer with a listing"));
      }
      for (const s3::Object& object : page.GetContents()) {
        visit({std::string(absl::StripPrefix(object.GetKey(), location_.prefix)),
               static_cast<uint64_t>(std::max<int64_t>(object.GetSize(), 0)),
               TimeOf(object.GetLastModified())});
      }
      if (!page.GetIsTruncated()) return absl::OkStatus();
      const std::string& token = page.GetNextContinuationToken();
      if (token.empty() || token == request.GetContinuationToken()) {
        return absl::UnknownError("the listing does not advance");
      }
      request.SetContinuationToken(token);
    }
  }

  // Does nothing, because S3 can change an object's time only by copying the object.
  void Touch(const std::string& /*path*/) override {}

  int parallelism() const override { return kConnections; }

 private:
  struct RegionalClient {
    std::string region;
    std::shared_ptr<const S3Client> client;
  };

  template <typename Request>
  Request RequestFor(const std::string& path) const {
    Request request;
    request.SetBucket(location_.bucket);
    request.SetKey(location_.prefix + path);
    return request;
  }

  // Returns the result of `call`, which makes one request with a client. If the answer is that the
  // bucket is in another region, it is called once more, and later requests go straight there.
  template <typename Result, typename Call>
  absl::StatusOr<Result> Send(std::string_view method, const Call& call) {
    RETURN_IF_ERROR(credentials_->Refresh());
    const RegionalClient first = Current();
    auto outcome = call(*first.client);
    if (!outcome.IsSuccess()) {
      const std::string region = RegionNamedBy(outcome.GetError());
      if (!region.empty() && region != first.region) outcome = call(*UseRegion(region));
    }
    if (outcome.IsSuccess()) return outcome.GetResultWithOwnership();
    absl::Status status = StatusOfAwsError(outcome.GetError());
    if (static_cast<int>(outcome.GetError().GetResponseCode()) / 100 == 3) {
      status = absl::FailedPreconditionError(absl::StrCat(status.message(), " (see AWS_REGION)"));
    }
    return Annotate(status, absl::StrCat(method, " ", Describe()));
  }

  RegionalClient Current() const {
    const absl::MutexLock lock(mutex_);
    return current_;
  }

  // Sends all later requests to `region`, and returns its client.
  std::shared_ptr<const S3Client> UseRegion(const std::string& region) {
    const absl::MutexLock lock(mutex_);
    if (current_.region != region) {
      Aws::S3::S3ClientConfiguration config = config_;
      const bool is_odd = !Aws::Utils::IsValidDnsLabel(region);
      config.region = is_odd ? "us-east-1" : region;
      const auto endpoints = is_odd ? std::make_shared<OddRegionEndpoints>(region) : nullptr;
      current_ = {region, std::make_shared<S3Client>(credentials_, endpoints, config)};
    }
    return current_.client;
  }

  // Names the bucket and where it is sought, for errors.
  std::string Describe() const {
    const std::string& endpoint = config_.endpointOverride;
    return absl::StrCat("s3://", location_.bucket,
                        endpoint.empty() ? " in " + Current().region : " at " + endpoint);
  }

  const S3Location location_;
  const Aws::S3::S3ClientConfiguration config_;
  const std::shared_ptr<AwsCredentials> credentials_;
  mutable absl::Mutex mutex_;
  RegionalClient current_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<ObjectStore>> OpenS3Store(S3Location location) {
  ASSIGN_OR_RETURN(AwsConfig config, LoadAwsConfig("s3"));
  config.maxConnections = kMaxOpenConnections;
  // A profile has this key indented under `s3 =`, and it is read as if it were not.
  ASSIGN_OR_RETURN(const AwsProfile profile, AwsProfile::Read());
  const std::string style = profile.Setting("AWS_S3_ADDRESSING_STYLE", "addressing_style");
  const bool is_auto = style.empty() || style == "auto";
  if (!is_auto && style != "virtual" && style != "path") {
    return Invalid("AWS_S3_ADDRESSING_STYLE ", style, " must be auto, virtual or path");
  }
  const bool virtual_hosted = is_auto ? config.endpointOverride.empty() : style == "virtual";
  // Over TLS the body is not signed, since a shard has its own checksums.
  const Aws::S3::S3ClientConfiguration s3_config(
      config, Aws::Client::AWSAuthV4Signer::PayloadSigningPolicy::Never, virtual_hosted);
  ASSIGN_OR_RETURN(std::shared_ptr<AwsCredentials> credentials, AwsCredentials::Open());
  return std::make_unique<S3Store>(std::move(location), s3_config, std::move(credentials));
}

}  // namespace shardwell
