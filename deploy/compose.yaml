# One machine, with TLS in front. See docs/how-to/operations.md.
#   ./make-secrets.sh && ACRFENCE_DOMAIN=fence.example.com docker compose up --build --detach
name: acrfence

x-acrfence: &acrfence
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    ACRFENCE_PUBLIC_URL: https://${ACRFENCE_DOMAIN:?set ACRFENCE_DOMAIN to the name that points at this machine}
    ACRFENCE_MASTER_KEY_FILE: /run/secrets/master_key
    ACRFENCE_PROXY_COUNT: "1"
    DATABASE_URL_FILE: /run/secrets/database_url
  secrets: [master_key, database_url]
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully

services:
  tls:
    image: caddy:2.10.0
    command: [caddy, reverse-proxy, --from, "${ACRFENCE_DOMAIN}", --to, "web:8000"]
    ports: ["80:80", "443:443"]
    volumes: ["certificates:/data"]
    restart: unless-stopped
    depends_on:
      web:
        condition: service_healthy

  web:
    <<: *acrfence
    command: [web, --host, 0.0.0.0, --port, "8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *acrfence
    command: [worker]

  migrate:
    <<: *acrfence
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17.5-bookworm
    command: [postgres, -c, max_connections=200, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_INITDB_ARGS: --data-checksums
      POSTGRES_PASSWORD_FILE: /run/secrets/superuser_password
    secrets: [superuser_password, database_password]
    volumes:
      - database:/var/lib/postgresql/data
      - ./create-database.sql:/docker-entrypoint-initdb.d/create-database.sql:ro
    healthcheck:
      # Over TCP, because during its first start the image runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

secrets:
  master_key: { file: secrets/master_key }
  database_url: { file: secrets/database_url }
  database_password: { file: secrets/database_password }
  superuser_password: { file: secrets/superuser_password }

volumes:
  certificates:
  database:
