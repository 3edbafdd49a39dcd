# From the repository's root:
#   docker build -f deploy/Dockerfile -t standin .
#   docker build -f deploy/Dockerfile -t standin-firewall --target firewall .    (Kubernetes only)

FROM docker.io/library/debian:bookworm-slim AS firewall
RUN apt-get update \
 && apt-get install --yes --no-install-recommends nftables \
 && rm -rf /var/lib/apt/lists/*

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# A container has no keychain.
RUN cargo build --release --locked --no-default-features --features aws
# The binary, the C libraries that it loads, and the public roots. Nothing else: no shell.
RUN mkdir -p /image/usr/local/bin /volumes/state /volumes/share \
 && cp target/release/standin /image/usr/local/bin/ \
 && cp --parents --dereference --target-directory /image \
        $(ldd target/release/standin | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /image/ /
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=65532:65532 /volumes/ /var/lib/standin/
ENV PATH=/usr/local/bin \
    STANDIN_STATE=/var/lib/standin/state \
    STANDIN_SHARE=/var/lib/standin/share \
    STANDIN_SHARE_AS=/run/standin \
    STANDIN_METRICS=127.0.0.1:9090 \
    STANDIN_AUDIT=-
USER 65532:65532
HEALTHCHECK --interval=5s --timeout=3s CMD ["standin", "health"]
ENTRYPOINT ["standin"]
CMD ["serve"]
