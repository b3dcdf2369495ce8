# Any Debian-like image with Python 3.11 or later will do as BASE.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY service service
COPY training training
COPY models/penguins models/penguins
# Beside `stores`, such as --build-arg EXTRAS=lightgbm,traces.
ARG EXTRAS=
RUN python3 -m venv /opt/invase \
    && /opt/invase/bin/pip install --no-cache-dir --constraint constraints.txt ".[stores${EXTRAS:+,$EXTRAS}]"

FROM build AS build-train
# The URL of an index with torch's CPU build, unless pip's own has it. The usual build for Linux
# brings gigabytes of CUDA libraries.
ARG TORCH_INDEX=
RUN /opt/invase/bin/pip install --no-cache-dir --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} \
    "$(grep '^torch==' constraints.txt)+cpu" \
    || { echo "Set TORCH_INDEX to an index with torch's CPU build. See docs/how-to/deploy.md." >&2; exit 1; }
RUN /opt/invase/bin/pip install --no-cache-dir --constraint constraints.txt '.[images]'

FROM ${BASE} AS runtime
# LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
# Text pipelines that were exported to ONNX ask for this locale.
RUN ln -sT C.utf8 /usr/lib/locale/en_US.UTF-8 || test -e /usr/lib/locale/en_US.UTF-8
RUN useradd --uid 10001 --create-home invase
# numpy does no matrix work here, and would start a thread for each of the host's cores.
ENV PATH=/opt/invase/bin:$PATH ORT_DISABLE_TELEMETRY=1 OPENBLAS_NUM_THREADS=1 PYTHONUNBUFFERED=1

FROM runtime AS train
COPY --from=build-train /opt/invase /opt/invase
# Compose runs this as the folder's owner, who has neither a name nor a home in the image.
ENV HOME=/tmp USER=invase
USER 10001
WORKDIR /project
ENTRYPOINT ["invase", "train"]

FROM runtime AS serve
COPY --from=build /opt/invase /opt/invase
ENV INVASE_HOST=0.0.0.0 INVASE_PORT=8000
# onnxruntime resolves a network's file paths against the working directory, so it holds nothing.
WORKDIR /empty
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['INVASE_PORT'])); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["invase"]
CMD ["serve"]
