# docker build --target cpu|cuda .      See docs/deployment.md.

# Any glibc image with Python 3.11 as `python3`, its venv module, and useradd.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS cpu-packages
ENV PATH=/opt/build/bin:$PATH PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src
COPY deploy/constraints.txt ./
# PIP_CONSTRAINT pins the version.
# hadolint ignore=DL3013
RUN python3 -m venv /opt/build \
    && python3 -m venv --without-pip /opt/gradwire \
    && pip install --no-cache-dir hatchling
COPY pyproject.toml README.md ./
COPY client client
COPY service service
RUN hatchling build --target wheel \
    && pip --python /opt/gradwire install --no-cache-dir "$(echo dist/*.whl)[onnx,otel]"

FROM cpu-packages AS cuda-packages
RUN pip --python /opt/gradwire install --no-cache-dir "$(echo dist/*.whl)[cuda13]"

FROM ${BASE_IMAGE} AS runtime
# A new named volume takes its owner and mode from the folder that it covers. The cache is also the
# user's home, which catches any library that writes there.
RUN useradd --uid 10001 --user-group --no-log-init --shell /usr/sbin/nologin \
        --no-create-home --home-dir /var/cache/gradwire gradwire \
    && install --directory --owner gradwire --group gradwire /var/cache/gradwire \
    && install --directory --owner gradwire --group gradwire --mode 700 /var/lib/gradwire
COPY deploy/healthcheck.py /opt/healthcheck.py
ENV PATH=/opt/gradwire/bin:$PATH \
    HOME=/var/cache/gradwire \
    PYTHONDONTWRITEBYTECODE=1 \
    GRADWIRE_HOST=0.0.0.0 \
    GRADWIRE_CACHE_DIR=/var/cache/gradwire \
    GRADWIRE_DATA_DIR=/var/lib/gradwire
# Numeric, so that an orchestrator can tell that it is not root.
USER 10001:10001
VOLUME /var/cache/gradwire /var/lib/gradwire
EXPOSE 8000
# The start period covers a cold compile on a slow host. It ends at the first success.
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m --retries=3 \
    CMD ["python3", "-I", "-S", "/opt/healthcheck.py"]
ENTRYPOINT ["gradwire"]
CMD ["serve"]

FROM runtime AS cuda
COPY --from=cuda-packages /opt/gradwire /opt/gradwire
# The CUDA libraries come from wheels. The NVIDIA Container Toolkit reads NVIDIA_* and mounts
# the host's driver. GKE mounts it in /usr/local/nvidia/lib64, and leaves the image to search there.
# CuPy and the driver each keep a cache of their own.
ENV GRADWIRE_DEVICE=cuda \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0" \
    CUPY_CACHE_DIR=/var/cache/gradwire/cupy \
    CUDA_CACHE_PATH=/var/cache/gradwire/driver

# Last, so that it is the default target.
FROM runtime AS cpu
COPY --from=cpu-packages /opt/gradwire /opt/gradwire
ENV GRADWIRE_DEVICE=cpu
