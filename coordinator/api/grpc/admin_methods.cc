// Passes each call through the gate and on to the AdminService, which may answer much later.
#include "coordinator/api/grpc/admin_methods.h"

#include <atomic>
#include <utility>

#include "base/host.h"
#include "base/net/rpc.h"
#include "base/status.h"
#include "coordinator/api/admin_service.h"
#include "coordinator/api/grpc/metadata.h"
#include "proto/shardwell.grpc.pb.h"

namespace shardwell {
namespace {

// A call that waits for its answer. It ends at once if it is cancelled, so that a stopping server
// does not wait for the change.
class PendingCall final : public grpc::ServerUnaryReactor {
 public:
  static std::shared_ptr<PendingCall> New() {
    auto call = std::make_shared<PendingCall>();
    call->self_ = call;
    return call;
  }

  // Ends the call, unless it has ended. Only then is `response` still valid.
  template <typename Response>
  void End(absl::StatusOr<Response> outcome, Response* response) {
    if (ended_.exchange(true)) return;
    if (outcome.ok()) response->Swap(&*outcome);
    Finish(ToGrpc(outcome.status()));
  }

 private:
  void OnCancel() override {
    if (!ended_.exchange(true)) Finish(grpc::Status::CANCELLED);
  }
  // This drops gRPC's reference on return, which may destroy this object.
  void OnDone() override { const auto last = std::move(self_); }

  std::shared_ptr<PendingCall> self_;
  std::atomic<bool> ended_ = false;
};

class AdminMethods final : public v1::Admin::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using Unary = grpc::ServerUnaryReactor;

  AdminMethods(const Access& access, AdminService& admin, const RequestLog& log)
      : access_(access), admin_(admin), log_(log) {}

  Unary* Resize(Context* context, const v1::ResizeRequest* request,
                v1::ServerStatus* response) override {
    return Serve(*context, "Resize", &AdminService::Resize, *request, response);
  }
  Unary* LoadLoraAdapter(Context* context, const v1::LoadLoraAdapterRequest* request,
                         v1::LoraAdapter* response) override {
    return Serve(*context, "LoadLoraAdapter", &AdminService::LoadLoraAdapter, *request, response);
  }
  Unary* UnloadLoraAdapter(Context* context, const v1::UnloadLoraAdapterRequest* request,
                           v1::LoraAdapter* response) override {
    return Serve(*context, "UnloadLoraAdapter", &AdminService::UnloadLoraAdapter, *request,
                 response);
  }
  Unary* UpdateWeights(Context* context, const v1::UpdateWeightsRequest* request,
                       v1::UpdateWeightsResponse* response) override {
    return Serve(*context, "UpdateWeights", &AdminService::UpdateWeights, *request, response);
  }
  Unary* ResetPrefixCache(Context* context, const v1::ResetPrefixCacheRequest* request,
                          v1::ServerStatus* response) override {
    return Serve(*context, "ResetPrefixCache", &AdminService::ResetPrefixCache, *request, response);
  }
  Unary* Sleep(Context* context, const v1::SleepRequest* request,
               v1::ServerStatus* response) override {
    return Serve(*context, "Sleep", &AdminService::Sleep, *request, response);
  }
  Unary* WakeUp(Context* context, const v1::WakeUpRequest* request,
                v1::ServerStatus* response) override {
    return Serve(*context, "WakeUp", &AdminService::WakeUp, *request, response);
  }

 private:
  // Calls `method` if the call passes the gate, and otherwise logs its refusal.
  template <typename Method, typename Request, typename Response>
  Unary* Serve(Context& context, const char* name, Method method, const Request& request,
               Response* response) const {
    AdminCall call{RandomId(), absl::StrCat("/", v1::Admin::service_full_name(), "/", name)};
    absl::Status refusal = CheckAdminAccess(access_, context);
    // To skip a newer client's field would be to do only part of what it asked for.
    if (!request.GetReflection()->GetUnknownFields(request).empty())
      refusal.Update(Invalid("the request has a field that this server does not know"));
    if (!refusal.ok()) return Refuse(context, call, refusal);
    const std::shared_ptr<PendingCall> pending = PendingCall::New();
    (admin_.*method)(request, std::move(call),
                     [pending, response](absl::StatusOr<Response> outcome) {
                       pending->End(std::move(outcome), response);
                     });
    return pending.get();
  }

  Unary* Refuse(Context& context, const AdminCall& call, const absl::Status& refusal) const {
    if (access_.serves_admin_calls()) {
      log_.OnAdminCall(call, refusal);
    } else {
      log_.OnRefused(call.id, call.route, refusal);
    }
    Unary* reactor = context.DefaultReactor();
    reactor->Finish(ToGrpc(refusal));
    return reactor;
  }

  const Access& access_;
  AdminService& admin_;
  const RequestLog& log_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewAdminMethods(const Access& access, AdminService& admin,
                                               const RequestLog& log) {
  return std::make_unique<AdminMethods>(access, admin, log);
}

}  // namespace shardwell
