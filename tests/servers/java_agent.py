"""The OpenTelemetry Java agent."""

from tests.servers.registries import maven_jar

VERSION = "2.34.0"


def java_agent():
    return maven_jar("java-agent", f"io.opentelemetry.javaagent:opentelemetry-javaagent:{VERSION}")
