# From the root of the checkout: docker build -f dist/Dockerfile -t outpour .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p outpour-cli

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin outpour \
    && install -d -o outpour /etc/outpour
COPY --from=build /src/target/release/outpour /usr/local/bin/outpour
# A number, so that Kubernetes can tell that it isn't root.
USER 10001
# Commands read outpour.toml from here.
WORKDIR /etc/outpour
# It can be reached once the config has `listen = "0.0.0.0:7311"` and a `token`.
EXPOSE 7311
ENTRYPOINT ["outpour"]
CMD ["run"]
