"""JPEG files to ImageNet classes, with a pretrained ResNet-50 in int8.

spark-submit examples/classify_photos.py photos/ classes.parquet
"""

import argparse

import resnet
from pyspark.sql import SparkSession

from bigdl_ir.spark import Predictor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", help="a folder of image files")
parser.add_argument("output", help="the Parquet folder to write")
parser.add_argument("--network", choices=resnet.REPOSITORIES, default="resnet50")
args = parser.parse_args()

with SparkSession.builder.appName("classify photos").getOrCreate() as spark:
    photos = spark.read.load(args.photos, "binaryFile", recursiveFileLookup=True)
    model = resnet.classifier(args.network, photos.select("content"))
    print(model.quantization)

    # A file that is no image gets null classes, and the reason in classes_error.
    scored = Predictor(model, inputCols=["content"], outputCol="classes").transform(photos)
    scored.select("path", "classes", "classes_error").write.parquet(args.output)
