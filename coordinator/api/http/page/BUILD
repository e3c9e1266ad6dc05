load("//third_party/precompiled:cc.bzl", "cc_library")

# The status page, whose files are built into the program.
cc_library(
    name = "page",
    srcs = [":page_files_source"],
    hdrs = ["page_files.h"],
    visibility = ["//coordinator/api/http:__pkg__"],
)

genrule(
    name = "page_files_source",
    srcs = glob([
        "*.css",
        "*.html",
        "*.js",
        "*.svg",
    ]),
    outs = ["page_files.cc"],
    cmd = "$(location embed.sh) $(SRCS) >$@",
    tools = ["embed.sh"],
)
