"""Spark MLlib in local mode, on loopback."""

import os
from pathlib import Path

import numpy as np
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import LinearRegression
from pyspark.sql import SparkSession

_SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={Path.cwd()}",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "8g",
    "spark.local.dir": str(Path.cwd()),
    "spark.ui.enabled": "false",
}


def fit(spark, files):
    frame = spark.read.parquet(files)
    features = VectorAssembler(inputCols=frame.drop("y").columns, outputCol="features")
    model = LinearRegression(labelCol="y", solver="normal").fit(features.transform(frame))
    return np.append(model.intercept, model.coefficients.toArray())


def _start(files, warming_file):
    """Start the JVM, and let it compile on a small fit."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    spark = SparkSession.builder.master("local[*]").config(map=_SETTINGS).getOrCreate()
    fit(spark, warming_file)
    return spark, files


fit.prepare = _start
