"""The OpenTelemetry Java agent."""

from tests.servers import install_step, installed, program

VERSION = "2.34.0"


def _install(folder):
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"
    artifact = f"-Dartifact=io.opentelemetry.javaagent:opentelemetry-javaagent:{VERSION}"
    install_step(
        program("mvn"), "--batch-mode", "--quiet", goal, artifact, f"-DoutputDirectory={folder}", cwd=folder
    )


def java_agent():
    return installed(f"java-agent-{VERSION}", _install) / f"opentelemetry-javaagent-{VERSION}.jar"
