# Any image with CPython 3.11 or later, its venv module, glibc and a shell.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/tonnage/bin:$PATH
WORKDIR /source

# Dependencies first, so that an edit to the source keeps this layer. As constraints, the pins bring no dev tool.
COPY pyproject.toml requirements.txt ./
RUN python3 -m venv /opt/tonnage \
    && python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' > needed.txt \
    && pip install --requirement needed.txt --constraint requirements.txt

COPY README.md ./
COPY shared shared
COPY services services
RUN pip install --no-deps . && pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=Tonnage
COPY --from=build /opt/tonnage /opt/tonnage
ENV PATH=/opt/tonnage/bin:$PATH PYTHONUNBUFFERED=1 PYTHONSAFEPATH=1 PYTHONDONTWRITEBYTECODE=1
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["tonnage"]
CMD ["--help"]
