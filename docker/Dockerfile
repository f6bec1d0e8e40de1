# Build from the top of the repository: docker build -f docker/Dockerfile -t shoal .
FROM python:3.15-slim AS build
WORKDIR /source
RUN python -m venv /opt/shoal
COPY pyproject.toml requirements.lock topics.yaml README.md ./
COPY app app
RUN /opt/shoal/bin/pip install --no-cache-dir --constraint requirements.lock '.[avro,json-schema,protobuf,ui]'

FROM python:3.15-slim
RUN useradd --uid 10001 --create-home shoal
COPY --from=build /opt/shoal /opt/shoal
ENV PATH=/opt/shoal/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/home/shoal/numba \
    SHOAL_METRICS=0.0.0.0:9464
USER 10001
WORKDIR /home/shoal
# Compiles the kernels now. A container on another kind of processor compiles them again.
RUN shoal demo --rate 10000 >/dev/null
EXPOSE 8780 9464
ENTRYPOINT ["shoal"]
CMD ["run"]
