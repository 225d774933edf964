# One image for the master, the workers and the command line. Build it from the repository's root:
#   docker build -f docker/Dockerfile -t croupier:0.1.0 .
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

FROM base
# The libraries' own tests, C++ headers, Arrow's RPC framework and Jupyter widgets are never loaded.
RUN --mount=source=docker/requirements.txt,target=/requirements.txt \
    pip install --no-deps --no-compile --only-binary :all: -r /requirements.txt \
    && cd /usr/local/lib/python3.11/site-packages \
    && find matplotlib numba numpy pyarrow scipy sklearn -type d -name tests -prune -exec rm -r {} + \
    && rm -rf pyarrow/include pyarrow/*flight* \
        plotly/labextension plotly/package_data/widgetbundle.js /usr/local/share/jupyter

RUN --mount=from=wheel,source=/wheel,target=/wheel \
    --mount=source=docker/warm_up.py,target=/warm_up.py \
    pip install --no-deps /wheel/*.whl && pip check \
    && NUMBA_CACHE_DIR=/opt/caches/numba MPLCONFIGDIR=/opt/caches/matplotlib python /warm_up.py \
    && chmod -R a+rX /opt/caches \
    && groupadd --gid 10001 croupier \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /tmp croupier \
    # A new volume takes its owner and mode from the folder that it is mounted on.
    && install -d -m 700 -o croupier -g croupier /state /credentials /scratch

COPY --chmod=755 docker/entrypoint.sh /usr/local/bin/croupier-entrypoint
ENV NUMBA_CACHE_DIR=/tmp/caches/numba MPLCONFIGDIR=/tmp/caches/matplotlib PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["croupier-entrypoint"]
CMD ["croupier", "--help"]
