# UNTESTED: this file has never been run. See docs/deployment.md.
name: facevouch

x-replica: &replica
  build: ..
  environment:
    FACEVOUCH_API_KEY: ${FACEVOUCH_API_KEY:?Set it to a long random string.}
    FACEVOUCH_DATABASE: postgresql://facevouch@database/facevouch
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?Set it to a long random string.}
  depends_on:
    database:
      condition: service_healthy
  mem_limit: 4g
  stop_grace_period: &drain_timeout 100s
  restart: unless-stopped

services:
  replica-1: *replica
  replica-2: *replica

  database:
    image: pgvector/pgvector:pg17
    environment:
      POSTGRES_USER: facevouch
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username facevouch
      interval: 2s
      retries: 30
    restart: unless-stopped

  proxy:
    image: nginx:stable
    ports:
      - "443:443"
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - ${TLS_CERTIFICATE:?Set it to the absolute path of the certificate.}:/etc/ssl/face.pem:ro
      - ${TLS_KEY:?Set it to the absolute path of the private key.}:/etc/ssl/face.key:ro
    # Compose stops the proxy first. On SIGQUIT, nginx finishes the uploads and captures in flight.
    stop_signal: SIGQUIT
    stop_grace_period: *drain_timeout
    depends_on: # nginx looks the replicas' addresses up only when it starts
      replica-1: { condition: service_started, restart: true }
      replica-2: { condition: service_started, restart: true }
    restart: unless-stopped

volumes:
  database:
