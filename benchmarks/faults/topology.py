"""Who calls whom in the shop: seven services, four deep, one of them with two callers."""

CALLS = {
    ("gateway", "/checkout"): [("orders", "/order")],
    ("gateway", "/product"): [("catalog", "/item"), ("reviews", "/reviews")],
    ("orders", "/order"): [("stock", "/reserve"), ("pricing", "/price")],
    ("catalog", "/item"): [("stock", "/level"), ("stock", "/level")],
    ("pricing", "/price"): [("rates", "/rate")],
    ("stock", "/reserve"): [],
    ("stock", "/level"): [],
    ("reviews", "/reviews"): [],
    ("rates", "/rate"): [],
}
SERVICES = list(dict.fromkeys(service for service, _ in CALLS))
FRONT = "gateway"
