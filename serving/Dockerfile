# From the repository's root:
#   docker build -f serving/Dockerfile -t popout .                              for a CPU
#   docker build -f serving/Dockerfile -t popout --build-arg TORCH_INDEX= .     for CUDA, which torch's default build has
FROM python:3.14-slim-trixie

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV HF_HUB_DISABLE_TELEMETRY=1 PIP_NO_CACHE_DIR=1

# TorchServe ends its workers with the `kill` program.
RUN apt-get update && apt-get install -y --no-install-recommends procps && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/popout
COPY pyproject.toml constraints.txt README.md LICENSE NOTICE ./
COPY src src
RUN PIP_EXTRA_INDEX_URL="$TORCH_INDEX" pip install --constraint constraints.txt ".[serve]" && useradd --create-home popout

USER popout
# The pretrained weights of this model become part of the image. Those of `accurate` include those of `fast`.
ARG MODEL=accurate
RUN ["python", "-c", "import os, popout; popout.load(os.environ['MODEL'])"]
# A volume here keeps the concepts that clients add, and takes this folder's owner.
RUN mkdir -p /home/popout/.local/state

EXPOSE 8080
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/ping'); assert c.getresponse().status == 200"]
ENTRYPOINT ["popout", "serve", "--host", "0.0.0.0", "--port", "8080"]
