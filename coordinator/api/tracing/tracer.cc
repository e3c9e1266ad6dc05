// Sets up opentelemetry-cpp, and converts our spans to its own.
#include "coordinator/api/tracing/tracer.h"

#include <opentelemetry/exporters/otlp/otlp_grpc_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_grpc_exporter_options.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_options.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/resource/resource.h>
#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/samplers/parent_factory.h>
#include <opentelemetry/sdk/trace/samplers/trace_id_ratio_factory.h>
#include <opentelemetry/sdk/trace/tracer_provider.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>

#include <algorithm>
#include <chrono>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "base/net/ca_bundle.h"
#include "base/status.h"
#include "base/version.h"
#include "coordinator/api/tracing/trace_settings.h"

namespace shardwell {
namespace {

namespace otel = opentelemetry;
namespace otlp = otel::exporter::otlp;
namespace sdk = otel::sdk::trace;
namespace sdk_log = otel::sdk::common::internal_log;

constexpr std::chrono::seconds kMaxTimeToFlush{3};
constexpr int kSecondsBetweenWarnings = 60;

// Takes the library's errors and warnings, of which there is one for each span that it drops.
class LibraryLog final : public sdk_log::LogHandler {
 public:
  void Handle(sdk_log::LogLevel /*level*/, const char* /*file*/, int /*line*/, const char* message,
              const otel::sdk::common::AttributeMap& /*attributes*/) noexcept override {
    LOG_EVERY_N_SEC(WARNING, kSecondsBetweenWarnings)
        << "--otlp-traces-endpoint: spans may be lost: " << message;
  }
};

// Lets the library read a caller's headers.
class Carrier final : public otel::context::propagation::TextMapCarrier {
 public:
  explicit Carrier(const TraceContext& caller) : caller_(caller) {}

  otel::nostd::string_view Get(otel::nostd::string_view name) const noexcept override {
    return name == "traceparent" ? caller_.traceparent : caller_.tracestate;
  }
  void Set(otel::nostd::string_view /*name*/,
           otel::nostd::string_view /*value*/) noexcept override {}

 private:
  const TraceContext& caller_;
};

// Returns `headers` with their names in lower case. gRPC ends the process if it is given metadata
// that is not valid, such as the common "Authorization".
absl::StatusOr<otlp::OtlpHeaders> CheckedHeaders(const otlp::OtlpHeaders& headers) {
  const auto is_name_character = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  otlp::OtlpHeaders checked;
  for (const auto& [name, value] : headers) {
    if (name.empty() || !std::ranges::all_of(name, is_name_character) ||
        !std::ranges::all_of(value, absl::ascii_isprint)) {
      return Invalid(
          "OTEL_EXPORTER_OTLP_HEADERS or OTEL_EXPORTER_OTLP_TRACES_HEADERS: a name must consist of "
          "letters, digits and -_. and a value of printable ASCII");
    }
    checked.emplace(absl::AsciiStrToLower(name), value);
  }
  return checked;
}

// The options' constructors read the variables for headers, certificates, timeouts and compression.
absl::StatusOr<std::unique_ptr<sdk::SpanExporter>> NewExporter(const TraceSettings& settings) {
  if (settings.over_http) {
    otlp::OtlpHttpExporterOptions options;
    options.url = settings.url;
    if (settings.export_timeout) options.timeout = *settings.export_timeout;
    options.content_type = otlp::HttpRequestContentType::kBinary;
    ASSIGN_OR_RETURN(options.http_headers, CheckedHeaders(options.http_headers));
    if (options.ssl_ca_cert_path.empty() && options.ssl_ca_cert_string.empty())
      options.ssl_ca_cert_path = CaBundlePath();
    return otlp::OtlpHttpExporterFactory::Create(options);
  }
  otlp::OtlpGrpcExporterOptions options;
  options.endpoint = settings.url;
  if (settings.export_timeout) options.timeout = *settings.export_timeout;
  options.use_ssl_credentials = settings.uses_tls();
  ASSIGN_OR_RETURN(options.metadata, CheckedHeaders(options.metadata));
  if (options.ssl_credentials_cacert_path.empty() &&
      options.ssl_credentials_cacert_as_string.empty()) {
    options.ssl_credentials_cacert_path = CaBundlePath();
  }
  return otlp::OtlpGrpcExporterFactory::Create(options);
}

std::unique_ptr<sdk::Sampler> NewSampler(const TraceSettings& settings) {
  std::unique_ptr<sdk::Sampler> by_id =
      sdk::TraceIdRatioBasedSamplerFactory::Create(settings.sampled_share);
  if (!settings.follows_parent) return by_id;
  return sdk::ParentBasedSamplerFactory::Create(std::move(by_id));
}

// Describes this service, with what OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES say of it.
otel::sdk::resource::Resource DescribeService() {
  using otel::sdk::resource::Resource;
  Resource given = Resource::Create({});
  const auto& name = otel::nostd::get<std::string>(given.GetAttributes().at("service.name"));
  if (!name.starts_with("unknown_service")) return given;
  return Resource::Create({{"service.name", "shardwell"}});
}

// The library takes a span's length from the steady clock, so any origin will do for that.
otel::common::SteadyTimestamp Steady(absl::Time time) {
  return otel::common::SteadyTimestamp(absl::ToChronoNanoseconds(time - absl::UnixEpoch()));
}

using LibrarySpan = otel::nostd::shared_ptr<otel::trace::Span>;

LibrarySpan Begin(otel::trace::Tracer& tracer, const Span& span,
                  otel::trace::StartSpanOptions options) {
  options.start_system_time = absl::ToChronoTime(span.begin);
  options.start_steady_time = Steady(span.begin);
  return tracer.StartSpan(span.name, options);
}

// Completes `begun` from `span`, and queues it if it is sampled.
void End(const LibrarySpan& begun, const Span& span) {
  for (const Span::Attribute& attribute : span.attributes) {
    std::visit([&](const auto& value) { begun->SetAttribute(attribute.first, value); },
               attribute.second);
  }
  if (!span.error.empty()) begun->SetStatus(otel::trace::StatusCode::kError, span.error);
  begun->End({.end_steady_time = Steady(std::max(span.begin, span.end))});
}

}  // namespace

struct Tracer::Library {
  // The provider's own ForceFlush would not tell whether the time ran out.
  sdk::SpanProcessor& processor;
  otel::nostd::shared_ptr<otel::trace::Tracer> tracer;
};

absl::StatusOr<std::unique_ptr<Tracer>> Tracer::Start(std::string_view endpoint) {
  ASSIGN_OR_RETURN(const TraceSettings settings, TraceSettings::Read(endpoint));
  sdk_log::GlobalLogHandler::SetLogHandler(
      otel::nostd::shared_ptr<sdk_log::LogHandler>(new LibraryLog));
  // This reads the variables OTEL_BSP_*. With any of them at 0, the library's thread would spin.
  sdk::BatchSpanProcessorOptions batching;
  if (settings.time_between_exports)
    batching.schedule_delay_millis = *settings.time_between_exports;
  if (batching.max_queue_size == 0 || batching.max_export_batch_size == 0 ||
      batching.schedule_delay_millis.count() <= 0) {
    return Invalid(
        "OTEL_BSP_MAX_QUEUE_SIZE, OTEL_BSP_MAX_EXPORT_BATCH_SIZE and OTEL_BSP_SCHEDULE_DELAY must "
        "be above 0");
  }
  ASSIGN_OR_RETURN(std::unique_ptr<sdk::SpanExporter> exporter, NewExporter(settings));
  std::unique_ptr<sdk::SpanProcessor> owned_processor =
      sdk::BatchSpanProcessorFactory::Create(std::move(exporter), batching);
  sdk::SpanProcessor& processor = *owned_processor;
  // It is never destroyed, since that would wait for the receiver with no limit.
  auto& provider =
      *new sdk::TracerProvider(std::move(owned_processor), DescribeService(), NewSampler(settings));
  // A query may hold a key.
  LOG(INFO) << "traces: to " << settings.url.substr(0, settings.url.find('?')) << ", by OTLP over "
            << (settings.over_http ? "HTTP" : "gRPC");
  return std::unique_ptr<Tracer>(new Tracer(
      std::make_unique<Library>(Library{processor, provider.GetTracer("shardwell", kVersion)})));
}

Tracer::Tracer(std::unique_ptr<Library> library) : library_(std::move(library)) {}

Tracer::~Tracer() {
  if (library_->processor.ForceFlush(kMaxTimeToFlush)) return;
  LOG(WARNING) << "--otlp-traces-endpoint: the receiver did not take the last spans within "
               << kMaxTimeToFlush.count() << " seconds";
}

void Tracer::Export(const TraceContext& caller, const Span& server,
                    std::span<const Span> children) const {
  otel::context::Context none;
  const otel::context::Context parent =
      otel::trace::propagation::HttpTraceContext().Extract(Carrier(caller), none);
  otel::trace::Tracer& tracer = *library_->tracer;
  const LibrarySpan begun =
      Begin(tracer, server, {.parent = parent, .kind = otel::trace::SpanKind::kServer});
  if (!begun->IsRecording()) return;
  for (const Span& child : children)
    End(Begin(tracer, child, {.parent = begun->GetContext()}), child);
  End(begun, server);
}

}  // namespace shardwell
