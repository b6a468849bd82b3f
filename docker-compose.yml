# docker compose up               one server on SQLite, at 127.0.0.1:8000
# docker compose up nginx         two replicas on PostgreSQL behind nginx, at 127.0.0.1:8080
# docker compose up fitline-dask  one server with a Dask cluster, at 127.0.0.1:8001
name: fitline

x-image: &image
  build: .
  init: true
  restart: unless-stopped
  # Longer than FITLINE_DRAIN_SECONDS plus FITLINE_SHUTDOWN_SECONDS.
  stop_grace_period: 75s

x-local-access: &local-access
  FITLINE_API_KEYS: ${FITLINE_API_KEYS:-}
  FITLINE_READ_KEYS: ${FITLINE_READ_KEYS:-}
  # The port is published on loopback only. Keys, once given, are checked all the same.
  FITLINE_NO_AUTH: "true"

x-replica: &replica
  <<: *image
  profiles: [replicas]
  environment:
    FITLINE_DATABASE_URL: postgresql://fitline@postgres/fitline
    PGPASSWORD: ${POSTGRES_PASSWORD:-}
    # A replica refuses to start without a key.
    FITLINE_API_KEYS: ${FITLINE_API_KEYS:-}
    FITLINE_READ_KEYS: ${FITLINE_READ_KEYS:-}
    FITLINE_DRAIN_SECONDS: "2"
  depends_on:
    postgres: {condition: service_healthy}

# Dask runs any code that it is sent, so it gets no published port and a network of its own.
x-dask: &dask
  <<: *image
  profiles: [dask]
  networks: [dask]
  healthcheck: {disable: true}

services:
  fitline:
    <<: *image
    environment:
      <<: *local-access
      FITLINE_ALLOWED_HOSTS: fitline
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/var/lib/fitline"]

  postgres:
    image: postgres:15.14-bookworm
    profiles: [replicas]
    restart: unless-stopped
    environment:
      POSTGRES_USER: fitline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fitline]
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]

  replica-1: *replica
  replica-2: *replica

  nginx:
    image: nginx:1.28.0-alpine
    profiles: [replicas]
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}

  fitline-dask:
    <<: *image
    profiles: [dask]
    networks: [default, dask]
    environment:
      <<: *local-access
      FITLINE_ALLOWED_HOSTS: fitline-dask
      FITLINE_DATA_ROOTS: /data
      FITLINE_DASK_SCHEDULER: tcp://dask-scheduler:8786
    ports: ["127.0.0.1:8001:8000"]
    volumes: ["dask-models:/var/lib/fitline", "${FITLINE_DATA:-./data}:/data:ro"]
    depends_on: [dask-worker]

  dask-scheduler:
    <<: *dask
    command: [dask, scheduler, --no-dashboard]

  dask-worker:
    <<: *dask
    command: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard]
    deploy: {replicas: 2}
    volumes: ["${FITLINE_DATA:-./data}:/data:ro"]
    depends_on: [dask-scheduler]

networks:
  dask: {internal: true}

volumes:
  models:
  postgres:
  dask-models:
