# An image that serves /workspace. Add your project's toolchains to PACKAGES, or build on top of it.
ARG BASE=debian:12-slim
# A stage or an image that has /usr/local/bin/shellfence.
ARG BINARY=build

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY benches benches
COPY policies policies
COPY src src
RUN cargo install --locked --path . --root /usr/local

FROM ${BINARY} AS binary

FROM ${BASE}
ARG PACKAGES="ca-certificates curl git less openssh-client procps ripgrep"
RUN if [ -n "$PACKAGES" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=binary /usr/local/bin/shellfence /usr/local/bin/shellfence
# Any user can write the home folder, so that `--user` can match the workspace's owner.
RUN install -d -m 777 /home/agent && install -d -o 1000 -g 1000 /workspace
USER 1000:1000
ENV HOME=/home/agent
WORKDIR /workspace
ENTRYPOINT ["shellfence"]
CMD ["--policy", "policy.toml"]
