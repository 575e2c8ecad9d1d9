# The bundled manager, with the helm and kustomize that the bundle controller runs.
FROM mambaorg/micromamba:2 AS programs
RUN micromamba create --yes --prefix /tmp/programs --override-channels --channel conda-forge \
    'kubernetes-helm=3' 'kustomize=5'

FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /src/
COPY ctrlrt /src/ctrlrt
COPY controllers /src/controllers
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir '/src[karmada]'

FROM python:3.13-slim
COPY --from=programs /tmp/programs/bin/helm /tmp/programs/bin/kustomize /usr/local/bin/
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH
USER 65532:65532
ENTRYPOINT ["ctrlrt-manager"]
