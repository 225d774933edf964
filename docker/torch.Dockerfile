# A worker with PyTorch and a model file. Build croupier:0.1.0 first. The context is the file's folder:
#   docker build -f docker/torch.Dockerfile --build-arg MODEL_FILES=convnet.py \
#       -t croupier-torch:0.1.0 examples/fashion_mnist
ARG BASE=croupier:0.1.0
FROM ${BASE}

# On Linux, pip's usual index has the CUDA build, of several GB. For the CPU build, pass
# --build-arg PIP_EXTRA_INDEX_URL= with the address of PyTorch's CPU index.
ARG PIP_EXTRA_INDEX_URL
ARG PACKAGES="torch==2.13.0"
USER root
RUN pip install --only-binary :all: ${PACKAGES} && pip check && install -d /models

# Last, so that a new version of the model does not install PyTorch again.
ARG MODEL_FILES="*.py"
COPY --chmod=644 ${MODEL_FILES} /models/
ENV CROUPIER_MODELS=/models
USER 10001:10001
CMD ["croupier-worker"]
