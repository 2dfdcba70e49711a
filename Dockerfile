# Any Debian 13 image works as the base.
ARG BASE=debian:trixie-slim


# Debian stable's amdgpu.ids lacks many product names that the Go labeller writes and that node selectors use.
FROM ${BASE} AS names
ARG NAMES_SUITE=forky
WORKDIR /names
# That suite's index expires after a week and a mirror may lag by more. An old signed name table is harmless.
RUN archive="$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | head -n 1)" \
    && options="signed-by=/usr/share/keyrings/debian-archive-keyring.gpg check-valid-until=no" \
    && echo "deb [$options] $archive $NAMES_SUITE main" > /etc/apt/sources.list.d/names.list \
    && apt-get update \
    && apt-get download "libdrm-common/$NAMES_SUITE" \
    && dpkg-deb --extract libdrm-common_*.deb .


FROM ${BASE} AS runtime
# Debian byte-compiles the standard library during installation.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 libudev1 ca-certificates \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old \
        /usr/share/man /usr/lib/python3*/test /usr/lib/python3*/pydoc_data \
    && find / -xdev -type f -perm /6000 -exec chmod a-s {} +


FROM runtime AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-pip python3-venv \
    && python3 -m venv --without-pip /opt/labeller
WORKDIR /source
COPY requirements/runtime.txt .
RUN python3 -m pip --python /opt/labeller/bin/python install --no-cache-dir --no-compile --require-hashes -r runtime.txt
COPY pyproject.toml README.md LICENSE ./
COPY gpuinfo gpuinfo
COPY labeller labeller
RUN python3 -m pip --python /opt/labeller/bin/python install --no-cache-dir --no-deps .
# Requests use the client's transport directly, so its async package and generated API are never imported.
# pip removes whole packages with their metadata, which keeps the SBOM accurate.
RUN python3 -m pip --python /opt/labeller/bin/python uninstall --yes \
        aiohappyeyeballs aiohttp aiohttp-retry aiosignal attrs frozenlist multidict propcache yarl \
    && cd /opt/labeller/lib/python3*/site-packages/kubernetes \
    && rm -r aio \
    && find client/api client/models -type f ! -name __init__.py -delete
# The root file system is read-only, and without bytecode each start takes seconds.
RUN python3 -m compileall -q -f --invalidation-mode unchecked-hash /opt/labeller/lib


FROM runtime
ARG VERSION=0.2.0
LABEL org.opencontainers.image.title="amdgpu-labeller" \
      org.opencontainers.image.description="Keeps a Kubernetes node's AMD GPU labels true" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=names /names/usr/share/libdrm /usr/share/libdrm
COPY --from=names /names/usr/share/doc/libdrm-common/copyright /usr/share/libdrm/copyright
COPY --from=build /opt/labeller /opt/labeller
# AMD's manifest and its GPU Operator run ./k8s-node-labeller in /root. The operator does so through `sh -c`,
# where dash would remain PID 1 and not forward SIGTERM; bash execs the command.
RUN chmod 755 /root \
    && ln -sf bash /bin/sh \
    && ln -s /opt/labeller/bin/k8s-node-labeller /root/ \
    && ln -s /opt/labeller/bin/k8s-node-labeller /opt/labeller/bin/gpuinfo /opt/labeller/bin/kubectl-amdgpu /usr/local/bin/
WORKDIR /root
# The GPU Operator sets no user or group, so the image must specify the group that can open render nodes.
ARG RUN_AS=65532:65532
USER ${RUN_AS}
# glibc would otherwise keep freed memory for each thread.
ENV MALLOC_ARENA_MAX=1
ENTRYPOINT ["/usr/local/bin/k8s-node-labeller"]
