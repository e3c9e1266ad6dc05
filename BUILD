exports_files(["LICENSE"])

alias(
    name = "shardwell",
    actual = "//cli:shardwell",
)
