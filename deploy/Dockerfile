# From the repository's root: docker build -f deploy/Dockerfile -t hexhail .

FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
# The certificates are for payments, webhooks and identity providers, and curl for health checks.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --system --uid 10001 hexhail \
 && install -d -o hexhail -m 700 /data /keys/store /keys/worker /keys/gateway
COPY --from=build /out/bin/hexhail /usr/local/bin/hexhail
USER hexhail
ENV HEXHAIL_DIR=/data
EXPOSE 8080/tcp 4433/udp 7000/udp
ENTRYPOINT ["hexhail"]
CMD ["--help"]
