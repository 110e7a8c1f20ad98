# The optional servers, on loopback only. There is no default password:
#   export TIMESCALE_PASSWORD=... REDIS_PASSWORD=...
#   docker compose up --detach
name: mdlake

services:
  timescale:
    image: timescale/timescaledb:2.19.3-pg17
    command: >-
      postgres
      -c shared_preload_libraries=timescaledb
      -c shared_buffers=1GB
      -c effective_cache_size=3GB
      -c max_locks_per_transaction=4096
      -c timescaledb.max_background_workers=8
      -c max_worker_processes=20
      -c max_wal_size=4GB
    environment:
      POSTGRES_USER: mdlake
      POSTGRES_DB: mdlake
      POSTGRES_PASSWORD: ${TIMESCALE_PASSWORD:?Set TIMESCALE_PASSWORD first}
      TIMESCALEDB_TELEMETRY: "off"
    ports:
      - 127.0.0.1:5433:5432
    volumes:
      - timescale:/var/lib/postgresql/data
    shm_size: 512mb
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username mdlake
      interval: 5s
    restart: unless-stopped

  redis:
    image: redis:7
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --requirepass
      - ${REDIS_PASSWORD:?Set REDIS_PASSWORD first}
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data
    restart: unless-stopped

volumes:
  timescale:
  redis:
