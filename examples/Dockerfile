# From the repository's root:
#   docker build -f examples/Dockerfile -t tailrace .
#   docker run --env-file tailrace.env -v "$PWD/data:/data" -p 127.0.0.1:8340:8340 --stop-timeout 30 tailrace
# data/ holds tailrace.toml, and must be writable by user 10001.

# This image has a C compiler, for the decoder.
FROM python:3.11 AS build
WORKDIR /source
COPY pyproject.toml setup.py constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/tailrace \
 && /opt/tailrace/bin/pip install --no-cache-dir --constraint constraints.txt '.[server,postgres,redshift]'

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home tailrace && install -d -o tailrace /data
COPY --from=build /opt/tailrace /opt/tailrace
ENV PATH=/opt/tailrace/bin:$PATH
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8340

# Not /healthz: a restart does not mend a table that is behind.
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8340/livez', timeout=5)"]

ENTRYPOINT ["tailrace"]
CMD ["serve", "-c", "/data/tailrace.toml", "--host", "0.0.0.0"]
