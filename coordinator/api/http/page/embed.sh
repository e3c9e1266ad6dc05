#!/usr/bin/env bash
# Prints the C++ source that defines PageFiles() of page_files.h. The arguments are text files.
set -euo pipefail

echo '#include "coordinator/api/http/page/page_files.h"'
echo 'std::span<const shardwell::PageFile> shardwell::PageFiles() {'
echo 'static constexpr PageFile kFiles[] = {'
for file in "$@"; do
  case $file in
    *.css) type=text/css ;;
    *.html) type=text/html ;;
    *.js) type=text/javascript ;;
    *.svg) type=image/svg+xml ;;
    *) echo "embed.sh: the media type of $file is not known" >&2 && exit 1 ;;
  esac
  printf '{"%s", "%s; charset=utf-8", R"embedded(' "${file##*/}" "$type"
  cat "$file"
  echo ')embedded"},'
done
echo '};'
echo 'return kFiles;'
echo '}'
