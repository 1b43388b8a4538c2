"""Tells the application's frames of a Java stack from those of the JDK and of libraries.

A stack does not say which jar a class came from, so libraries are known by their packages.
"""

import re
from functools import lru_cache
from itertools import takewhile

from otel_gap.conventions import Detail
from otel_gap.waits.model import Frame, Stack

JDK = ("java.", "jdk.", "sun.", "javax.", "com.sun.")
# By the first name of a package, the names that follow it.
_LIBRARIES = {
    "org": "apache springframework eclipse hibernate jboss glassfish postgresql mariadb h2 hsqldb sqlite "
    "slf4j aspectj jooq mybatis jdbi mongodb bson redisson elasticsearch opensearch thymeleaf quartz xnio "
    "wildfly reactivestreams asynchttpclient bouncycastle conscrypt codehaus yaml json joda xerial ehcache "
    "infinispan flywaydb neo4j rocksdb graalvm jetbrains grails attoparser mindrot jsoup lz4 junit",
    "com": "zaxxer mysql microsoft.sqlserver ibm.db2 ibm.mq fasterxml google.common google.gson google.api "
    "google.protobuf google.cloud google.inject amazonaws azure mongodb datastax rabbitmq mchange netflix "
    "alibaba.druid alibaba.fastjson alibaba.fastjson2 alibaba.nacos baomidou github.benmanes hazelcast "
    "squareup lmax linecorp.armeria clickhouse couchbase esotericsoftware nimbusds newrelic typesafe",
    "io": "opentelemetry netty grpc micrometer undertow vertx quarkus smallrye micronaut helidon lettuce "
    "reactivex r2dbc agroal confluent github.resilience4j prometheus dropwizard javalin ktor jsonwebtoken "
    "nats sentry",
    "net": "bytebuddy sf logstash spy",
    "": "jakarta kotlin kotlinx scala groovy clojure akka play reactor okhttp3 okio retrofit2 feign brave "
    "ch.qos redis.clients oracle software.amazon freemarker graphql datadog co.elastic tools.jackson "
    "dev.failsafe cn.hutool",
}
_PACKAGES = (
    *JDK,
    *(f"{top}.{name}.".lstrip(".") for top, names in _LIBRARIES.items() for name in names.split()),
)
# Libraries' own sample applications, such as `org.springframework.samples.petclinic`.
_SAMPLE = re.compile(r"\.(samples?|examples?|demo)\.")
_GENERATED = re.compile(r"\$\$|\$Proxy\d|\$HibernateProxy|_(ClientProxy|Subclass)\.|\.shaded?\.")
_DETAILS = (
    (re.compile(r"java\.lang\.ClassLoader\.loadClass"), Detail.IMPORT),
    (re.compile(r"ch\.qos\.logback|org\.apache\.(logging\.)?log4j|java\.util\.logging"), Detail.LOGGING),
    (re.compile(r"org\.thymeleaf|freemarker\.|org\.apache\.(velocity|jasper)"), Detail.TEMPLATE),
    (
        re.compile(
            r"(com\.fasterxml|tools)\.jackson|com\.google\.(gson|protobuf)|com\.alibaba\.fastjson"
            r"|org\.apache\.avro|java\.io\.Object(In|Out)putStream"
        ),
        Detail.SERIALIZATION,
    ),
)


@lru_cache(maxsize=65536)
def is_library(function: str) -> bool:
    """Whether this method, named in full, is the JDK's, a library's or a generated class's."""
    is_listed = function.startswith(_PACKAGES) and not _SAMPLE.search(function)
    return is_listed or bool(_GENERATED.search(function))


def application_frame(stack: Stack) -> Frame | None:
    """The innermost. None if the application only passes the request on, as a servlet filter does."""
    for depth, frame in enumerate(stack):
        if not is_library(frame.function):
            passes_on = any("FilterChain.doFilter" in each.function for each in stack[:depth])
            return None if passes_on else frame
    return None


def library_calls(stack: Stack) -> list[str]:
    """The methods that run above the application's innermost frame."""
    return list(takewhile(is_library, (frame.function for frame in stack)))


def library_detail(stack: Stack) -> Detail | None:
    return next(filter(None, map(_detail_of, library_calls(stack))), None)


@lru_cache(maxsize=65536)
def _detail_of(function: str) -> Detail | None:
    return next((detail for pattern, detail in _DETAILS if pattern.match(function)), None)
