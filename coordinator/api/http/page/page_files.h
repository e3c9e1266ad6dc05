// The files of the status page. embed.sh makes their C++ source from the files in this folder.
#ifndef SHARDWELL_COORDINATOR_API_HTTP_PAGE_PAGE_FILES_H_
#define SHARDWELL_COORDINATOR_API_HTTP_PAGE_PAGE_FILES_H_

#include <span>
#include <string_view>

namespace shardwell {

struct PageFile {
  // The file's name, without its folder.
  std::string_view name;
  std::string_view content_type;
  std::string_view text;
};

std::span<const PageFile> PageFiles();

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_HTTP_PAGE_PAGE_FILES_H_
