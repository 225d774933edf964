# Two images: one with the master, the worker and the command line, and a smaller one with only what
# a worker needs. Build them from the repository's root:
#   docker build -f docker/Dockerfile -t croupier:0.1.0 .
#   docker build -f docker/Dockerfile -t croupier-worker:0.1.0 --target worker .
FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

FROM base AS wheel
WORKDIR /source
COPY docker/build-requirements.txt .
RUN pip install -r build-requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY croupier croupier
COPY ps ps
COPY worker worker
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel .

# Both images share these layers. The libraries' own tests are never loaded.
FROM base AS shared
RUN --mount=source=docker/requirements.txt,target=/requirements.txt \
    --mount=source=docker/worker-requirements.txt,target=/worker-requirements.txt \
    pip install --no-deps --no-compile --only-binary :all: -r /worker-requirements.txt \
    && cd /usr/local/lib/python3.11/site-packages \
    && find numba numpy -type d -name tests -prune -exec rm -r {} + \
    && groupadd --gid 10001 croupier \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /tmp croupier \
    # A new volume takes its owner and mode from the folder that it is mounted on.
    && install -d -m 700 -o croupier -g croupier /state /credentials /scratch
COPY --chmod=755 docker/entrypoint.sh /usr/local/bin/croupier-entrypoint
# HOME and USER are for a user id that /etc/passwd lacks, such as OpenShift assigns.
ENV NUMBA_CACHE_DIR=/tmp/caches/numba MPLCONFIGDIR=/tmp/caches/matplotlib PYTHONUNBUFFERED=1 \
    HOME=/tmp USER=croupier
WORKDIR /tmp
ENTRYPOINT ["croupier-entrypoint"]

FROM shared AS worker
# Of SciPy, a worker uses only the sparse matrices.
RUN --mount=source=docker/requirements.txt,target=/requirements.txt \
    pip install --no-deps --no-compile --only-binary :all: -c /requirements.txt scipy \
    && cd /usr/local/lib/python3.11/site-packages \
    && find scipy -mindepth 1 -maxdepth 1 -type d ! -name sparse ! -name '_*' -exec rm -r {} + \
    && find scipy -type d -name tests -prune -exec rm -r {} + \
    && rm -r scipy.libs scipy/sparse/csgraph scipy/sparse/linalg
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    --mount=source=docker/warm_up.py,target=/warm_up.py \
    pip install --no-deps /wheel/*.whl && rm /usr/local/bin/croupier /usr/local/bin/croupier-ps \
    && NUMBA_CACHE_DIR=/opt/caches/numba python /warm_up.py worker \
    && chmod -R a+rX /opt/caches
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
CMD ["croupier-worker"]

FROM shared
# Tests, and Arrow's C++ headers and RPC framework, are never loaded.
RUN --mount=source=docker/requirements.txt,target=/requirements.txt \
    pip install --no-deps --no-compile --only-binary :all: -r /requirements.txt \
    && cd /usr/local/lib/python3.11/site-packages \
    && find matplotlib pyarrow scipy sklearn -type d -name tests -prune -exec rm -r {} + \
    && rm -rf pyarrow/include pyarrow/*flight*
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    --mount=source=docker/warm_up.py,target=/warm_up.py \
    pip install --no-deps /wheel/*.whl && pip check \
    && NUMBA_CACHE_DIR=/opt/caches/numba MPLCONFIGDIR=/opt/caches/matplotlib python /warm_up.py all \
    && chmod -R a+rX /opt/caches
USER 10001:10001
CMD ["croupier", "--help"]
