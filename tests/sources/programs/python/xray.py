"""Has X-Ray's SDK write trace.tsv as the segment documents that it would send to its daemon."""

from aws_xray_sdk.core import xray_recorder
from aws_xray_sdk.core.sampling.local.sampler import LocalSampler
from rows import by_service


class ToStandardOutput:
    def send_entity(self, entity):
        print('{"format":"json","version":1}', entity.serialize(), sep="\n")

    def set_daemon_address(self, address):
        pass


def describe(entity, row):
    entity.id, entity.start_time = row.span, row.start
    if row.status == "error":
        entity.add_fault_flag()
    if "db.system" in row.attributes:
        entity.set_sql({"database_type": "PostgreSQL", "url": "postgresql://db.example:5432/shop"})
    elif method := row.attributes.get("http.request.method"):
        host = row.attributes.get("server.address", "shop.example")
        entity.put_http_meta("method", method)
        entity.put_http_meta("url", f"https://{host}{row.attributes.get('http.route', '/charge')}?try=1")
    else:
        for key, value in row.attributes.items():
            entity.put_metadata(key, value)


xray_recorder.configure(sampling=False, sampler=LocalSampler(), plugins=(), emitter=ToStandardOutput())
for service, (first, *others) in by_service().items():
    trace_id = f"1-{first.trace[:8]}-{first.trace[8:]}"
    segment = xray_recorder.begin_segment(service, traceid=trace_id, parent_id=first.parent)
    describe(segment, first)
    for row in others:
        namespace = "local" if row.kind == "INTERNAL" else "remote"
        describe(xray_recorder.begin_subsegment(row.name, namespace), row)
        xray_recorder.end_subsegment(row.end)
    xray_recorder.end_segment(first.end)
