# From the repository's root: docker build --file docker/Dockerfile --tag gradwave .

# ns-3 comes only for x86-64. On ARM, such as Apple silicon, Docker emulates that.
FROM --platform=linux/amd64 debian:12.11-slim AS base
# g++ stays in the image, since cppyy reads the C++ library's headers each time it starts.
# iproute2 and iptables set up the namespaces of real programs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates g++ iproute2 iptables python3 \
    && rm -rf /var/lib/apt/lists/*
# cppyy's default is -march=native, which would tie its precompiled header to the processor that built the image.
ENV PATH=/opt/gradwave/venv/bin:$PATH \
    GRADWAVE_CACHE_DIR=/opt/gradwave/cache \
    EXTRA_CLING_ARGS=-O2 \
    LANG=C.UTF-8


FROM base AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN apt-get update && apt-get install --yes --no-install-recommends make python3-dev python3-venv
ENV PIP_NO_CACHE_DIR=1
WORKDIR /source
# The slow installs come first, so that a change to gradwave does not repeat them.
COPY constraints.txt .
RUN python3 -m venv /opt/gradwave/venv \
    && pip install --constraint constraints.txt --no-deps --index-url "$TORCH_INDEX" torch \
    && pip install --constraint constraints.txt ns3 torch
COPY pyproject.toml README.md LICENSE ./
COPY analysis analysis
COPY engine engine
COPY harness harness
COPY ns3_scripts ns3_scripts
COPY training training
COPY src src
# pip compiles the engine, and the doctor the bridges to ns-3, into the cache.
# Data sets are downloaded there too, so that part is a volume.
RUN pip install --constraint constraints.txt '.[cluster]' \
    && gradwave doctor \
    && ln -s /data /opt/gradwave/cache/data \
    && chmod -R a+rX /opt/gradwave


FROM base
COPY --from=build /opt/gradwave /opt/gradwave
RUN useradd --uid 1000 --no-create-home gradwave && install --directory --mode 1777 /data /work /work/results
# torch asks for the user's name, which an arbitrary user id lacks.
ENV USER=gradwave
USER 1000
WORKDIR /work
VOLUME ["/data", "/work/results"]
ENTRYPOINT ["gradwave"]
CMD ["--help"]
