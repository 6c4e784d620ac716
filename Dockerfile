# The binary is also released alone, and must not need a newer glibc than RHEL 9 has.
FROM rust:1.95-bullseye AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path . --root /out && strip /out/bin/weir

FROM debian:bookworm-slim
# Kafka, HTTP and object-store clients verify servers against these.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/bin/weir /usr/local/bin/weir
USER 65532:65532
ENTRYPOINT ["weir"]
