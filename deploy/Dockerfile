# An image for the driver and the executors on Kubernetes. From the root of the checkout:
#   docker build --file deploy/Dockerfile --tag bigdl-ir .
ARG SPARK_VERSION=4.0.0

FROM apache/spark:${SPARK_VERSION} AS spark

FROM python:3.11-slim-bookworm AS build
ARG SPARK_VERSION
ARG EXTRAS=onnx,text
RUN apt-get update && apt-get install --yes --no-install-recommends g++ make openjdk-17-jdk-headless
COPY . /source
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir "/source[$EXTRAS]" "pyspark==$SPARK_VERSION"

# Spark's own image has too old a Python, so only Spark and its entry point are taken from it.
FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        gosu libgomp1 libnss-wrapper openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 185 --user-group --create-home spark
COPY --from=spark --chown=spark:spark /opt/spark /opt/spark
COPY --from=spark /opt/entrypoint.sh /opt/decom.sh /opt/
COPY --from=build /opt/venv /opt/venv
ENV SPARK_HOME=/opt/spark PYSPARK_PYTHON=/opt/venv/bin/python PATH=/opt/venv/bin:$PATH
USER spark
WORKDIR /opt/spark/work-dir
ENTRYPOINT ["/opt/entrypoint.sh"]
