// Sends the page's files with the headers that confine them, and the status as JSON.
#include "coordinator/api/http/status_page.h"

#include <algorithm>
#include <span>
#include <string>

#include "absl/strings/strip.h"
#include "base/json.h"
#include "coordinator/api/http/http_responder.h"
#include "coordinator/api/http/page/page_files.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/message_json.h"

namespace shardwell {
namespace {

// The page may load and call only its own server, runs no inline script, and cannot be framed. The
// last two rules make the browser refuse to parse any string as markup, as innerHTML would.
constexpr std::string_view kContentSecurityPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

const PageFile* FindPageFile(std::string_view path) {
  if (path == "/") {
    path = "index.html";
  } else if (!absl::ConsumePrefix(&path, "/page/") || path == "index.html") {
    // The page's relative URLs would be wrong under /page/.
    return nullptr;
  }
  const std::span<const PageFile> files = PageFiles();
  const auto file = std::ranges::find(files, path, &PageFile::name);
  return file == files.end() ? nullptr : &*file;
}

}  // namespace

bool IsPagePath(std::string_view path) { return FindPageFile(path) != nullptr; }

absl::Status ServePageFile(HttpExchange& exchange) {
  const PageFile& file = *FindPageFile(exchange.call.path);
  HttpReply& reply = *exchange.reply;
  reply.AddHeader("Content-Security-Policy", kContentSecurityPolicy);
  reply.AddHeader("X-Content-Type-Options", "nosniff");
  // After an upgrade, a browser must not mix the files of two releases.
  reply.AddHeader("Cache-Control", "no-cache");
  reply.Send(200, file.content_type, std::string(file.text));
  return absl::OkStatus();
}

absl::Status ServeStatus(HttpExchange& exchange) {
  const v1::ServerStatus message = exchange.service.GetStatus();
  Json status = MessageToJson(message);
  status.as_object()["model_info"] = MessageToJson(exchange.service.GetModelInfo(message));
  exchange.reply->AddHeader("Cache-Control", "no-store");
  exchange.reply->Send(200, kJsonType, DumpJson(status));
  return absl::OkStatus();
}

}  // namespace shardwell
