# UNTESTED: this file has never been built. See docs/deployment.md.
FROM python:3.14-slim

RUN --mount=target=/source pip install --no-cache-dir "/source[serve,postgresql]"

# The models are part of the image, so a container needs no network.
ENV FACEVOUCH_CACHE=/models
RUN useradd --create-home facevouch && install -d -o facevouch /models && install -d -m 700 -o facevouch /data
USER facevouch
RUN facevouch models pull

# The default database is /data/facevouch/facevouch.db. Name this volume to keep enrolled people.
ENV XDG_DATA_HOME=/data
VOLUME /data

EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
# Refuses to start unless FACEVOUCH_API_KEY is set.
ENTRYPOINT ["facevouch", "serve", "--host", "0.0.0.0"]
