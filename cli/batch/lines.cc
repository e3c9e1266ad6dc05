// Reads a file in chunks, and joins the parts of each line.
#include "cli/batch/lines.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace shardwell::batch {

absl::Status ForEachLine(const InputFile& file, size_t max_bytes,
                         absl::FunctionRef<absl::Status(const Line&)> visit) {
  constexpr uint64_t kChunkBytes = 1 << 20;
  Line line;
  std::string kept;
  const auto finish_line = [&] {
    line.text = StripLine(kept);
    const bool blank = line.text.empty() && line.extent.size <= max_bytes;
    absl::Status status = blank ? absl::OkStatus() : visit(line);
    line = {.number = line.number + 1, .extent = {.offset = line.extent.end() + 1}};
    kept.clear();
    return status;
  };
  for (uint64_t offset = 0; offset < file.size(); offset += kChunkBytes) {
    ASSIGN_OR_RETURN(const std::string chunk,
                     ReadExtent(file, {offset, std::min(kChunkBytes, file.size() - offset)}));
    std::string_view rest = chunk;
    while (true) {
      const std::string_view part = rest.substr(0, rest.find('\n'));
      kept.append(part.substr(0, max_bytes - kept.size()));
      line.extent.size += part.size();
      if (part.size() == rest.size()) break;
      rest.remove_prefix(part.size() + 1);
      RETURN_IF_ERROR(finish_line());
    }
  }
  line.has_line_feed = false;
  return finish_line();
}

absl::StatusOr<std::string> ReadExtent(const InputFile& file, Extent extent) {
  std::string bytes(extent.size, '\0');
  RETURN_IF_ERROR(file.ReadAt(extent.offset, bytes.data(), bytes.size()));
  return bytes;
}

std::string_view StripLine(std::string_view line) {
  // Files that have been joined have a mark on later lines too.
  return absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
}

}  // namespace shardwell::batch
