"""A Spark cluster of real executor processes, on loopback."""

import os
import sys
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession


def start_spark(folder, executors=2):
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_HOME=str(Path(pyspark.__file__).parent),
        SPARK_SCALA_VERSION="2.13",
        SPARK_WORKER_DIR=str(folder),
        PYSPARK_PYTHON=sys.executable,
    )
    settings = {
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.driver.host": "127.0.0.1",
        "spark.task.maxFailures": 1,
        "spark.sql.warehouse.dir": str(folder),
        "spark.scheduler.minRegisteredResourcesRatio": 1.0,
        "spark.executorEnv.PYTHONPATH": str(Path(__file__).parent.parent),
    }
    return (
        SparkSession.builder.master(f"local-cluster[{executors},1,1024]")
        .config(map=settings)
        .getOrCreate()
    )
