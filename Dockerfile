# An image with drover and Node. Build your app's on top of it:
#
#   FROM drover
#   COPY . .
#   CMD ["server.js"]
#
# The base may be any image that derives from Debian 13: --build-arg BASE=python:3.13-slim-trixie
ARG BASE=node:26-trixie-slim

FROM gcc:16-trixie AS build
WORKDIR /src
COPY scripts/deps scripts/
RUN scripts/deps build deb
COPY . .
RUN make deb

FROM ${BASE}
RUN --mount=from=build,source=/src/build/deb,target=/packages \
    apt-get update && \
    apt-get install -y --no-install-recommends /packages/drover_*.deb && \
    rm -rf /var/lib/apt/lists/*
# Any user can write there, whichever the orchestrator chooses.
ENV DROVER_HOME=/tmp/drover
WORKDIR /app
USER 1000:1000
EXPOSE 9615
# As PID 1, drover reaps orphans and drains on SIGTERM.
ENTRYPOINT ["drover", "run", "--admin", "0.0.0.0:9615"]
CMD ["drover-demo", "--workers", "auto", "--listen", "0.0.0.0:8080"]
