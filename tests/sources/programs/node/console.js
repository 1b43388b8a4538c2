// Prints trace.tsv through the SDK's ConsoleSpanExporter, among an application's own lines.
// Works with versions 1 and 2 of @opentelemetry/sdk-trace-base and @opentelemetry/resources.
const api = require('@opentelemetry/api');
const sdk = require('@opentelemetry/sdk-trace-base');
const resources = require('@opentelemetry/resources');

const START_MS = Date.parse('2026-03-01T12:00:00Z');
const rows = require('fs').readFileSync(process.argv[2], 'utf8').trim().split('\n').slice(1);

console.log('Listening on port 8080');
for (const row of rows) {
  const [service, traceId, spanId, parent, name, kind, start, end, status, link, pairs] = row.split('\t');
  const about = {
    'service.name': service, 'service.version': '1.4.2', 'deployment.environment.name': 'staging',
    'host.name': `${service}-1`, 'process.pid': 7, 'telemetry.sdk.language': 'nodejs',
    'process.command_args': ['node', 'server.js'],
  };
  const tracer = new sdk.BasicTracerProvider({
    resource: resources.resourceFromAttributes?.(about) ?? new resources.Resource(about),
    idGenerator: { generateTraceId: () => traceId, generateSpanId: () => spanId },
    spanProcessors: [new sdk.SimpleSpanProcessor(new sdk.ConsoleSpanExporter())],
  }).getTracer('shop');
  const context = parent === '-' ? api.ROOT_CONTEXT
    : api.trace.setSpanContext(api.ROOT_CONTEXT, { traceId, spanId: parent, traceFlags: 1 });
  const [linkedTrace, linkedSpan] = link.split('-');
  const span = tracer.startSpan(name, {
    kind: api.SpanKind[kind],
    startTime: new Date(START_MS + Number(start)),
    attributes: Object.fromEntries(pairs.split(',').map((pair) => pair.split('='))),
    links: linkedSpan ? [{ context: { traceId: linkedTrace, spanId: linkedSpan, traceFlags: 1 } }] : [],
  }, context);
  if (status === 'error') {
    const stack = 'Error: declined\n    at charge (/app/payments.js:12:11)\n    at async order (/app/server.js:40:3)';
    span.recordException({ name: 'Error', message: 'declined', stack }, new Date(START_MS + Number(end)));
    span.setStatus({ code: api.SpanStatusCode.ERROR, message: 'declined' });
    console.log({ level: 'warn', traceId, message: 'the card was declined', tried: new Map([['visa', 2]]) });
  }
  span.end(new Date(START_MS + Number(end)));
  console.log(JSON.stringify({ level: 'info', trace_id: traceId, span_id: spanId, msg: `done: ${name}` }));
}
