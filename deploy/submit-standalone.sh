#!/usr/bin/env bash
# Submit to a standalone cluster, from the environment that pack.py packed.
# Usage: submit-standalone.sh spark://HOST:7077 env.tar.gz [spark-submit options] job.py [arguments]
set -euo pipefail
master=${1:?the master URL} archive=${2:?the archive from pack.py}
shift 2

exec spark-submit \
    --master "$master" \
    --archives "$archive#environment" \
    --conf spark.pyspark.python=./environment/bin/python \
    --conf spark.pyspark.driver.python="$(command -v python)" \
    "$@"
