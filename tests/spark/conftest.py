import sys

import pytest
from pyspark.sql import SparkSession

from tests.support import eventually


@pytest.fixture(scope="package")
def spark(tmp_path_factory):
    """A driver and two executors, each a process of its own."""
    home = tmp_path_factory.mktemp("spark")
    quick_start = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.extraJavaOptions": quick_start,
        "spark.executor.extraJavaOptions": quick_start,
        "spark.sql.files.maxPartitionBytes": "32m",
        "spark.sql.warehouse.dir": str(home / "warehouse"),
        "spark.local.dir": str(home),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.config(map=settings).getOrCreate()
        gateway = session.sparkContext._gateway
        try:
            eventually(lambda: len(tasks_run(session)) == 2, "two executors", timeout=180)
            yield session
        finally:
            session.stop()
            gateway.shutdown()
            gateway.proc.stdin.close()  # the JVM ends with its input
            gateway.proc.wait(60)


def tasks_run(session):
    """How many tasks each executor has finished."""
    executors = session.sparkContext._jsc.sc().statusStore().executorList(True)
    summaries = [executors.apply(number) for number in range(executors.size())]
    return {each.id(): each.completedTasks() for each in summaries if each.id() != "driver"}
