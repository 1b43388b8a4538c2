"""Django on PostgreSQL, for gunicorn's threaded worker."""

import gc
import logging.handlers
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import requests
import shop
from django.contrib.auth.hashers import make_password
from django.core import serializers
from django.db import connection, connections, models, transaction
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.shortcuts import render
from django.urls import path
from django.views.generic import TemplateView
from requests.adapters import HTTPAdapter
from urllib3 import Retry

urlpatterns = [
    path(
        "library-view",
        TemplateView.as_view(template_name="prices.html", extra_context={"rows": shop.rows(7000)}),
    )
]
partner = requests.Session()
partner.mount("http://", HTTPAdapter(max_retries=Retry(3, backoff_factor=0.25, status_forcelist=[503])))
rates_lock = threading.Lock()
thumbnails = ThreadPoolExecutor(1)
audit = logging.getLogger("audit")
audit.propagate = False
audit.addHandler(logging.handlers.HTTPHandler(f"127.0.0.1:{shop.PEER_PORT}", "/logs?delay=0.5", "POST"))


class Customer(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    total = models.DecimalField(max_digits=9, decimal_places=2)

    class Meta:
        app_label = "shop"


def request_id_middleware(get_response):
    def middleware(request):
        response = get_response(request)
        response["X-Request-Id"] = uuid.uuid4().hex
        return response

    return middleware


def view(function):
    urlpatterns.append(path(function.__name__.replace("_", "-"), function))
    return function


def query(statement, database="default"):
    with connections[database].cursor() as cursor:  # blame: psycopg-pool
        cursor.execute(statement)


@view
def warm_up(request):
    query("SELECT 1", "reports")
    partner.get(shop.PEER)
    return render(request, "prices.html", {"rows": shop.rows(1)})


@view
def fast(request):
    return JsonResponse({"total": Order.objects.get(pk=1).total})


@view
def slow_report(request):
    query("SELECT pg_sleep(0.8)", "reports")
    return HttpResponse()


@view
def psycopg_pool(request):
    query("SELECT 1", "reports")
    return HttpResponse()


@view
def n_plus_one(request):
    orders = Order.objects.all()[:800]
    return JsonResponse({"names": [order.customer.name for order in orders]})  # blame: n-plus-one


@view
def throttled_loop(request):
    for number in range(1, 26):
        Customer.objects.filter(pk=number).update(name="Renamed")
        time.sleep(0.02)  # blame: throttled-loop
    return HttpResponse()


@view
def template(request):
    return render(request, "prices.html", {"rows": shop.rows(7000)})  # blame: template


@view
def serializer(request):
    orders = [Order.objects.get(pk=1)] * 15_000
    return HttpResponse(serializers.serialize("json", orders))  # blame: serializer


@view
def many_models(request):
    orders = list(Order.objects.values("id", "total", "customer__name"))  # blame: many-models
    return JsonResponse({"count": len(orders)})


@view
def password_hash(request):
    Customer.objects.get(pk=1)
    return HttpResponse(len(make_password("correct horse")))  # blame: password-hash


@view
def lazy_import(request):
    import sympy  # blame: lazy-import

    return HttpResponse(sympy.__version__)


@view
def log_handler(request):
    order = Order.objects.get(pk=1)
    audit.warning("order %s was read", order.pk)  # blame: log-handler
    return HttpResponse()


@view
def stream_pause(request):
    def lines():
        yield "id,total\n"
        time.sleep(0.6)  # blame: stream-pause
        yield "1,9.50\n"

    return StreamingHttpResponse(lines())


@view
def healthy_stream(request):
    def lines():
        for number in range(50):
            yield f"data: {number}\n\n"
            time.sleep(0.02)

    return StreamingHttpResponse(lines(), content_type="text/event-stream")


@view
def refresh_rates(request):
    with rates_lock:
        partner.get(f"{shop.PEER}/rates?delay=0.8")
    return HttpResponse()


@view
def cache_lock(request):
    Order.objects.get(pk=1)
    with rates_lock:  # blame: cache-lock
        return HttpResponse()


@view
def validate_address(request):
    return HttpResponse(shop.is_valid_address("a" * 23))


@view
def gil_during_query(request):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(0.25)")  # blame: gil-during-query
    return HttpResponse()


@view
def retry_backoff(request):
    return HttpResponse(partner.get(shop.flaky_url()).content)  # blame: retry-backoff


@view
def dns(request):
    return HttpResponse(requests.get(shop.SLOW_DNS_PEER).content)  # blame: dns


@view
def tls(request):
    return HttpResponse(requests.get(shop.SLOW_TLS_PEER, verify=shop.CERTIFICATE).content)  # blame: tls


@view
def converter(request):
    Order.objects.get(pk=1)
    subprocess.run(["sleep", "0.5"], check=True)  # blame: converter
    return HttpResponse()


@view
def start_thumbnails(request):
    thumbnails.submit(subprocess.run, ["sleep", "0.8"])
    return HttpResponse()


@view
def busy_executor(request):
    return HttpResponse(thumbnails.submit(shop.rank, 100).result())  # blame: busy-executor


@view
def load_catalog(request):
    shop.load_catalog()
    return HttpResponse()


@view
def collection(request):
    Order.objects.get(pk=1)
    gc.collect()  # blame: collection
    return HttpResponse()


@view
def slow_query(request):
    query("SELECT pg_sleep(0.5)")
    return HttpResponse()


@view
def slow_peer(request):
    return HttpResponse(partner.get(f"{shop.PEER}/quote?delay=0.5").content)


@view
def lock_row(request):
    with transaction.atomic():
        Customer.objects.select_for_update().get(pk=99)
        query("SELECT pg_sleep(0.7)")
    return HttpResponse()


@view
def locked_row(request):
    return HttpResponse(Customer.objects.filter(pk=99).update(name="Renamed"))
