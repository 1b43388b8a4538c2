import io.opentelemetry.api.common.Attributes;
import io.opentelemetry.api.trace.*;
import io.opentelemetry.context.Context;
import io.opentelemetry.exporter.logging.otlp.OtlpJsonLoggingSpanExporter;
import io.opentelemetry.sdk.resources.Resource;
import io.opentelemetry.sdk.trace.IdGenerator;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.export.SimpleSpanProcessor;
import java.nio.file.*;
import java.time.Instant;
import java.util.logging.Logger;

/** Logs trace.tsv through the logging-otlp exporter, among an application's own lines. */
public class LoggingOtlp {
  static final Instant START = Instant.parse("2026-03-01T12:00:00Z");

  record FixedIds(String generateTraceId, String generateSpanId) implements IdGenerator {}

  static SpanContext context(String trace, String span) {
    return SpanContext.create(trace, span, TraceFlags.getSampled(), TraceState.getDefault());
  }

  public static void main(String[] arguments) throws Exception {
    Logger log = Logger.getLogger("shop");
    log.info("Started with {port=8080, profiles=[staging]}");
    for (String line : Files.readAllLines(Path.of(arguments[0])).stream().skip(1).toList()) {
      String[] row = line.split("\t");
      Attributes about = Attributes.builder().put("service.name", row[0]).put("service.version", "1.4.2")
          .put("deployment.environment.name", "staging").put("host.name", row[0] + "-1")
          .put("process.pid", 7).put("telemetry.sdk.language", "java").build();
      SpanBuilder builder = SdkTracerProvider.builder().setResource(Resource.create(about))
          .setIdGenerator(new FixedIds(row[1], row[2]))
          .addSpanProcessor(SimpleSpanProcessor.create(OtlpJsonLoggingSpanExporter.create()))
          .build().get("shop").spanBuilder(row[4]).setSpanKind(SpanKind.valueOf(row[5]))
          .setStartTimestamp(START.plusMillis(Long.parseLong(row[6])));
      if (!row[3].equals("-")) builder.setParent(Context.root().with(Span.wrap(context(row[1], row[3]))));
      if (!row[9].equals("-")) builder.addLink(context(row[9].split("-")[0], row[9].split("-")[1]));
      for (String pair : row[10].split(",")) builder.setAttribute(pair.split("=")[0], pair.split("=")[1]);
      Span span = builder.startSpan();
      if (row[8].equals("error")) {
        span.setStatus(StatusCode.ERROR, "declined");
        log.warning("The card was declined: {\"traceId\":\"" + row[1] + "\",\"code\":51}");
      }
      span.end(START.plusMillis(Long.parseLong(row[7])));
    }
  }
}
