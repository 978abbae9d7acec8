# From the repository's root: docker build -f deploy/Dockerfile -t livelist .

FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /source
COPY . .
RUN deploy/package binary

# For compose.yaml: the etcd that livelist is tested on.
FROM debian:bookworm-slim AS etcd
RUN apt-get update \
    && apt-get install -y --no-install-recommends etcd-server \
    && rm -rf /var/lib/apt/lists \
    && install -d -o 10001 -g 10001 /data
USER 10001:10001
ENV ETCD_DATA_DIR=/data/etcd
ENTRYPOINT ["etcd"]

FROM debian:bookworm-slim AS livelist
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists \
    && install -d -o 10001 -g 10001 /data
COPY --from=build /source/dist/livelist-*-linux-* /usr/local/bin/livelist
USER 10001:10001
# The server refuses to listen on these without LIVELIST_TOKEN or LIVELIST_TOKEN_FILE.
ENV LIVELIST_LISTEN=0.0.0.0:50051 \
    LIVELIST_HTTP_LISTEN=0.0.0.0:50080 \
    LIVELIST_HEALTH_LISTEN=0.0.0.0:50081 \
    LIVELIST_DATA_DIR=/data
VOLUME /data
EXPOSE 50051 50080 50081
HEALTHCHECK --interval=5s CMD ["livelist", "health", "--server", "127.0.0.1:50081"]
ENTRYPOINT ["livelist"]
CMD ["serve"]
