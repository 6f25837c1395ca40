# From the repository's root: docker build --file deploy/Dockerfile --tag NAME .
# For both architectures: docker buildx build --platform linux/amd64,linux/arm64 --push ...
ARG BASE=python:3.11-slim

# The dependencies get a layer of their own, so a change of code builds, pushes and pulls little.
FROM ${BASE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source
COPY pyproject.toml constraints.txt deploy/requirements.py ./
RUN python -m pip install --constraint constraints.txt hatchling
RUN python -m venv --without-pip /opt/tokenkeeper
RUN python requirements.py > requirements.txt
# Wheels only, because the base has no compiler. Each pin has one for amd64 and for arm64.
RUN python -m pip --python /opt/tokenkeeper/bin/python install --only-binary :all: --no-compile \
      --constraint constraints.txt --requirement requirements.txt
# A read-only root cannot cache bytecode. Unchecked hashes outlast a builder that resets mtimes.
RUN python -m compileall -q -j0 --invalidation-mode unchecked-hash /opt/tokenkeeper/lib

FROM dependencies AS project
COPY LICENSE README.md ./
COPY tokenkeeper tokenkeeper
COPY activities activities
COPY workflows workflows
COPY worker worker
RUN python -m hatchling build --target wheel \
 && python -m pip --python /opt/tokenkeeper/bin/python install --no-index --no-deps --no-compile \
      --no-warn-script-location --prefix installed dist/*.whl \
 && python -m compileall -q --invalidation-mode unchecked-hash installed/lib

FROM ${BASE}
LABEL org.opencontainers.image.title="tokenkeeper" \
      org.opencontainers.image.licenses="Apache-2.0"
# The base image has no bytecode for the standard library.
RUN python -c "import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2)"
COPY --from=dependencies /opt/tokenkeeper /opt/tokenkeeper
# /tmp is the one place that must be writable: a client key passes through it on its way to OpenSSL.
ENV PATH=/opt/tokenkeeper/bin:$PATH HOME=/tmp PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 9440
ENTRYPOINT ["tokenkeeper"]
CMD ["run"]
COPY --from=project /source/installed /opt/tokenkeeper
