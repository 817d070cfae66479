# Needs three secrets in .env: see docs/deployment.md.
name: autopop

x-autopop: &autopop
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    database:
      condition: service_healthy
  env_file: .env
  environment:
    DATABASE_URL: postgres://autopop@database:5432/autopop
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    AUTOPOP_SECRET_KEY: ${AUTOPOP_SECRET_KEY:?Set it in .env}
    AUTOPOP_ENCRYPTION_KEY: ${AUTOPOP_ENCRYPTION_KEY:?Set it in .env}
    AUTOPOP_BASE_URL: ${AUTOPOP_BASE_URL:-http://127.0.0.1:8000}

services:
  web:
    <<: *autopop
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - backups:/backups
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          from http.client import HTTPConnection
          web = HTTPConnection("127.0.0.1", 8000)
          web.request("GET", "/healthz")
          raise SystemExit(web.getresponse().status != 200)
      interval: 10s
      timeout: 10s
      start_period: 10m # A start may have to migrate.

  worker:
    <<: *autopop
    command: worker

  database:
    image: postgres:17
    restart: unless-stopped
    shm_size: 1gb
    command: >-
      postgres -c max_connections=200 -c shared_buffers=512MB -c work_mem=32MB -c max_wal_size=4GB
      -c random_page_cost=1.1 -c default_toast_compression=lz4
      -c log_min_error_statement=panic -c log_error_verbosity=terse
    environment:
      POSTGRES_USER: autopop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username autopop
      interval: 5s
      start_period: 60s

volumes:
  backups:
  database:
