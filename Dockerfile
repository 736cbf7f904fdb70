# The runtime image needs CA certificates, and a glibc at least as new as the builder's.
ARG BUILDER_IMAGE=docker.io/library/rust:1.95-trixie
ARG BASE_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILDER_IMAGE} AS builder
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo build --release --locked --bin tollgate

FROM ${BASE_IMAGE}
COPY --from=builder /build/target/release/tollgate /tollgate
USER 65532:65532
ENTRYPOINT ["/tollgate"]
CMD ["run"]
