import pytest

from otel_gap.waits.jvm import read_stack
from otel_gap.waits.jvm_libraries import application_frame, library_detail
from otel_gap.waits.model import Frame

PARK = "jdk.internal.misc.Unsafe.park"
PRODUCER = "org.apache.kafka.clients.producer"


def stack(*functions):
    return tuple(Frame(function, "A.java", 1) for function in functions)


@pytest.mark.parametrize(
    ("method", "cause", "detail", "phase"),
    [
        (f"{PRODUCER}.internals.FutureRecordMetadata.get", "kafka-wait", None, None),
        (f"{PRODUCER}.KafkaProducer.waitOnMetadata", "kafka-wait", None, "metadata"),
        (f"{PRODUCER}.internals.BufferPool.allocate", "kafka-wait", None, "buffer"),
        ("com.zaxxer.hikari.util.ConcurrentBag.borrow", "lock", "connection-pool", None),
        ("org.apache.hc.core5.pool.StrictConnPool$1.get", "lock", "connection-pool", None),
        ("com.zaxxer.hikari.pool.ProxyStatement.execute", "future", None, None),
    ],
)
def test_a_park_means_what_the_library_above_the_application_waits_for(method, cause, detail, phase):
    wait = read_stack(stack(PARK, method, "shop.Orders.save")).wait
    assert (wait.cause, wait.detail, wait.phase) == (cause, detail, phase)


def test_a_wait_in_code_that_a_pool_calls_back_is_not_the_pools():
    wait = read_stack(stack(PARK, "shop.Factory.create", "org.apache.commons.pool2.Pool.borrow")).wait
    assert wait.detail is None


@pytest.mark.parametrize(
    ("functions", "own"),
    [
        ((PARK, "org.hibernate.Session.get", "jdk.proxy2.$Proxy9.find", "shop.Orders.find"), 3),
        (("shop.Orders$$SpringCGLIB$$0.find", "shop.Api.get"), 1),
        ((PARK, "org.springframework.samples.petclinic.Owners.find"), 1),
        ((PARK, "javalin.App.get"), 1),
        ((PARK, "org.apache.catalina.core.ApplicationFilterChain.doFilter", "shop.Ids.doFilter"), None),
        ((PARK, "shop.Ids.doFilter", "org.apache.catalina.core.ApplicationFilterChain.doFilter"), 1),
    ],
)
def test_the_applications_frame_is_no_librarys_and_no_proxys(functions, own):
    frames = stack(*functions)
    assert application_frame(frames) == (None if own is None else frames[own])


def test_a_detail_comes_only_from_what_the_application_called():
    jackson = "com.fasterxml.jackson.databind.ObjectMapper.writeValue"
    assert library_detail(stack("java.lang.String.charAt", jackson, "shop.Api.get")) == "serialization"
    assert library_detail(stack("shop.Order.getTotal", jackson)) is None
