# Only its port.
ARG BASE
FROM ${BASE}
ENTRYPOINT ["python", "-m", "http.server", "--directory", "/tmp", "8080"]
STOPSIGNAL SIGINT
