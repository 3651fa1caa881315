# There are no default secrets. Put three in .env first; docs/operations.md shows how.
name: cpdg

x-cpdg: &cpdg
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  volumes: ["data:/data"]
  env_file: [{ path: .env, required: false }]
  environment:
    CPDG_HOME: /data
    CPDG_DATABASE_URL: ${CPDG_DATABASE_URL:-postgresql://cpdg@postgres:5432/cpdg}
    # The password stays out of the URL, where some characters would have another meaning.
    PGPASSWORD: ${CPDG_DATABASE_PASSWORD:?set it in .env}
    CPDG_REDIS_URL: ${CPDG_REDIS_URL:-redis://redis:6379}
    CPDG_API_KEY: ${CPDG_API_KEY:?set it in .env}
    CPDG_ADMIN_KEY: ${CPDG_ADMIN_KEY:?set it in .env}
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  api:
    <<: *cpdg
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "2", --no-trainer]
    ports: ["8000:8000"]

  trainer:
    <<: *cpdg
    command: [worker]
    shm_size: 1gb
    healthcheck: { disable: true }

  redis:
    image: redis:7.4
    restart: unless-stopped
    # Node memory is rebuilt from the log, so Redis need not save it, but it must never evict it.
    command: [redis-server, --save, "", --maxmemory-policy, noeviction]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 2s, retries: 30 }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: cpdg
      POSTGRES_PASSWORD: ${CPDG_DATABASE_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, cpdg], interval: 2s, retries: 30 }

volumes:
  data:
  postgres:
