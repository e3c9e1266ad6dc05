# Puts the release archive on a base image. Build from the repository's root, with BuildKit:
#
#   docker build --file deploy/Dockerfile --target cpu --tag shardwell:cpu .
#   docker build --file deploy/Dockerfile --target cuda --tag shardwell:cuda .
#
# docs/install.md says how to run them, and what has not been tried.

FROM debian:13-slim AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# Set this to the commit's hash when the tree has no .git folder.
ARG SHARDWELL_COMMIT
# The toolchain and Bazel's output are kept from one build to the next.
RUN --mount=type=cache,target=/root/.cache,sharing=locked tools/package /shardwell.tar.gz

# `--build-context archive=FOLDER` replaces this stage with a shardwell.tar.gz that is already made.
FROM scratch AS archive
COPY --from=build /shardwell.tar.gz /

FROM debian:13-slim AS unpacked
WORKDIR /stage
COPY --from=archive /shardwell.tar.gz ./
RUN tar --extract --file shardwell.tar.gz

FROM nvidia/cuda:13.0.2-base-ubuntu24.04 AS cuda
# The container runtime provides the driver. Without the verbs libraries, NCCL falls back on TCP. This
# NCCL is newer than the one in tools/setup/env/cuda.txt, so that symmetric memory can be used.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libcublas-13-0 \
        libnccl2=2.30.7-1+cuda13.3 libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 shardwell \
    && useradd --uid 10001 --gid 10001 --create-home --home-dir /var/lib/shardwell shardwell \
    && chmod 755 /var/lib/shardwell
COPY --from=unpacked /stage/shardwell /opt/shardwell
# This fails the build if a library that the CUDA backend needs is missing.
RUN ldd /opt/shardwell/lib/libshardwell_cuda.so | awk '/not found/ { print; exit 1 }'
ENV PATH=/opt/shardwell/bin:$PATH HOME=/var/lib/shardwell
USER 10001:10001
WORKDIR /var/lib/shardwell
VOLUME /var/lib/shardwell
EXPOSE 8000 50051 50052
ENTRYPOINT ["shardwell"]
CMD ["--help"]

FROM debian:13-slim AS cpu
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 shardwell \
    && useradd --uid 10001 --gid 10001 --create-home --home-dir /var/lib/shardwell shardwell \
    && chmod 755 /var/lib/shardwell
COPY --from=unpacked /stage/shardwell /opt/shardwell
ENV PATH=/opt/shardwell/bin:$PATH HOME=/var/lib/shardwell
USER 10001:10001
WORKDIR /var/lib/shardwell
VOLUME /var/lib/shardwell
EXPOSE 8000 50051 50052
ENTRYPOINT ["shardwell"]
CMD ["--help"]
