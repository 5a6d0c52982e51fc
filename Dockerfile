# vllm-ascend's image with ascend-spec installed and its kernels compiled. No card is needed to
# build it. This file is untried: nobody has built or run the image yet.
#   Atlas A2: docker build -t ascend-spec .
#   Atlas A3: docker build -t ascend-spec --build-arg HOST_TAG=v0.23.0-a3 .
ARG HOST_TAG=v0.23.0
FROM quay.io/ascend/vllm-ascend:${HOST_TAG}

# Not under /root/.cache, which vllm-ascend's instructions cover with a mount.
ENV ASCEND_SPEC_CACHE_DIR=/opt/ascend-spec/cache

COPY . /opt/ascend-spec/source
# The image has cmake and g++, and its SOC_VERSION names the chip.
SHELL ["/bin/bash", "-c"]
RUN source /usr/local/Ascend/ascend-toolkit/set_env.sh \
    && python3 -m pip install --no-cache-dir /opt/ascend-spec/source \
    && ascend-spec build
