"""A Spark cluster of real executor processes, on loopback."""

import contextlib
import os
import socket
import sys
from pathlib import Path
from unittest import mock

import pyspark
from pyspark.sql import SparkSession

CONNECT_PORT = "spark.connect.grpc.binding.port"


def start_spark(folder, executors=2, connect=False, unix_sockets=False):
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_HOME=str(Path(pyspark.__file__).parent),
        SPARK_SCALA_VERSION="2.13",
        PYSPARK_PYTHON=sys.executable,
    )
    settings = {
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.driver.host": "127.0.0.1",
        "spark.task.maxFailures": 1,
        "spark.python.unix.domain.socket.enabled": unix_sockets,
        "spark.sql.warehouse.dir": str(folder),
        "spark.scheduler.minRegisteredResourcesRatio": 1.0,
        "spark.executorEnv.PYTHONPATH": str(Path(__file__).parent.parent),
    }
    if connect:
        with socket.create_server(("127.0.0.1", 0)) as free:
            settings[CONNECT_PORT] = free.getsockname()[1]
        settings |= {
            "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
            "spark.connect.grpc.binding.address": "127.0.0.1",
        }
    return (
        SparkSession.builder.master(f"local-cluster[{executors},1,1024]")
        .config(map=settings)
        .getOrCreate()
    )


@contextlib.contextmanager
def connected_to(cluster):
    """A Spark Connect session. PySpark's functions tell by a variable which kind is in use."""
    from pyspark.sql.connect.session import SparkSession as Client

    port = cluster.sparkContext.getConf().get(CONNECT_PORT)
    with mock.patch.dict(os.environ, SPARK_CONNECT_MODE_ENABLED="1"):
        client = Client.builder.remote(f"sc://127.0.0.1:{port}").create()
        try:
            yield client
        finally:
            client.stop()
