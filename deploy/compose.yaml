# Every role in a container of its own, on PostgreSQL, for one machine:
#
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 16)" > .env
#   docker compose up --build -d
#   docker compose exec gateway hexhail ring status

x-node: &node
  image: hexhail
  # `keys` builds it. An image of this name in a registry is somebody else's.
  pull_policy: never
  restart: unless-stopped
  read_only: true
  depends_on:
    keys: {condition: service_completed_successfully}

x-worker: &worker
  <<: *node
  volumes: ["worker-keys:/data:ro"]
  # A worker takes up to 60 s to hand its drivers over.
  stop_grace_period: 70s

services:
  # Makes the cluster's keys once, and gives each role its own. Only this has the CA's key.
  keys:
    image: hexhail
    pull_policy: build
    build: {context: .., dockerfile: deploy/Dockerfile}
    entrypoint: [sh, -ec]
    command:
      - |
        hexhail init
        hexhail keys trip-store /keys/store
        hexhail keys worker /keys/worker
        hexhail keys gateway /keys/gateway
    volumes:
      - cluster-keys:/data
      - store-keys:/keys/store
      - worker-keys:/keys/worker
      - gateway-keys:/keys/gateway

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: hexhail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["trips:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, hexhail]
      interval: 2s
      retries: 30

  store:
    <<: *node
    command: trip-store --listen 0.0.0.0:7000 --advertise store:7000
    environment:
      # Without TLS, since this network does not leave the machine.
      HEXHAIL_DATABASE: postgres://hexhail:${POSTGRES_PASSWORD}@postgres/hexhail?sslmode=disable
    volumes: ["store-keys:/data:ro"]
    depends_on:
      keys: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}

  w1:
    <<: *worker
    command: worker --name w1 --listen 0.0.0.0:7000 --advertise w1:7000 --store store:7000

  w2:
    <<: *worker
    command: worker --name w2 --listen 0.0.0.0:7000 --advertise w2:7000 --store store:7000

  gateway:
    <<: *node
    command: gateway --http 0.0.0.0:8080 --quic 0.0.0.0:4433 --store store:7000
    environment:
      # HTTP is published on the host's loopback only, for a proxy there that ends TLS.
      HEXHAIL_GATEWAY_BEHIND_PROXY: "true"
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:4433:4433/udp"]
    volumes: ["gateway-keys:/data:ro"]
    stop_grace_period: 15s
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/readyz"]
      interval: 5s

volumes:
  cluster-keys:
  store-keys:
  worker-keys:
  gateway-keys:
  trips:
