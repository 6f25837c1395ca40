# From the repository's root: docker build --file deploy/Dockerfile --tag NAME .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source

# The dependencies come first, so that a change of code reuses their layer.
COPY pyproject.toml constraints.txt deploy/requirements.py ./
RUN python -m pip install --constraint constraints.txt hatchling
RUN python -m venv --without-pip /opt/tokenkeeper
RUN python requirements.py > requirements.txt
RUN python -m pip --python /opt/tokenkeeper/bin/python install \
      --constraint constraints.txt --requirement requirements.txt

COPY LICENSE README.md ./
COPY tokenkeeper tokenkeeper
COPY activities activities
COPY workflows workflows
COPY worker worker
RUN python -m hatchling build --target wheel
RUN python -m pip --python /opt/tokenkeeper/bin/python install --no-index --no-deps dist/*.whl
# A read-only root cannot cache bytecode. Unchecked hashes outlast a builder that resets mtimes.
RUN python -m compileall -q -f --invalidation-mode unchecked-hash /opt/tokenkeeper/lib

FROM ${BASE}
LABEL org.opencontainers.image.title="tokenkeeper" \
      org.opencontainers.image.licenses="Apache-2.0"
# The base image has no bytecode for the standard library.
RUN python -c "import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2)"
COPY --from=build /opt/tokenkeeper /opt/tokenkeeper
# /tmp is the one place that must be writable: a client key passes through it on its way to OpenSSL.
ENV PATH=/opt/tokenkeeper/bin:$PATH HOME=/tmp PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 9440
ENTRYPOINT ["tokenkeeper"]
CMD ["run"]
