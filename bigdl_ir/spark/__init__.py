"""Scoring Spark DataFrames."""

from bigdl_ir.spark.functions import EngineChoice, ModelFunction
from bigdl_ir.spark.predictor import Predictor
