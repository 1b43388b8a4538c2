// Prints trace.tsv through stdouttrace, among an application's own lines. A second argument indents it.
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

type fixedIDs struct{ trace.SpanContext }

func (f fixedIDs) NewIDs(context.Context) (trace.TraceID, trace.SpanID) { return f.TraceID(), f.SpanID() }
func (f fixedIDs) NewSpanID(context.Context, trace.TraceID) trace.SpanID { return f.SpanID() }

func spanContext(traceHex, spanHex string) trace.SpanContext {
	traceID, _ := trace.TraceIDFromHex(traceHex)
	spanID, _ := trace.SpanIDFromHex(spanHex)
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: spanID, TraceFlags: 1})
}

func at(millis string) trace.SpanEventOption {
	offset, _ := strconv.Atoi(millis)
	start := time.Date(2026, 3, 1, 13, 0, 0, 0, time.FixedZone("CET", 3600))
	return trace.WithTimestamp(start.Add(time.Duration(offset) * time.Millisecond))
}

func main() {
	table, err := os.ReadFile(os.Args[1])
	if err != nil {
		panic(err)
	}
	var format []stdouttrace.Option
	if len(os.Args) > 2 {
		format = append(format, stdouttrace.WithPrettyPrint())
	}
	exporter, _ := stdouttrace.New(format...)
	kinds := map[string]trace.SpanKind{"INTERNAL": 1, "SERVER": 2, "CLIENT": 3, "PRODUCER": 4, "CONSUMER": 5}
	fmt.Println("2026/03/01 13:00:00 listening on :8080")
	for _, line := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		row := strings.Split(line, "\t")
		tracer := sdk.NewTracerProvider(
			sdk.WithSyncer(exporter),
			sdk.WithIDGenerator(fixedIDs{spanContext(row[1], row[2])}),
			sdk.WithResource(resource.NewSchemaless(
				attribute.String("service.name", row[0]), attribute.String("service.version", "1.4.2"),
				attribute.String("deployment.environment.name", "staging"), attribute.Int("process.pid", 7),
				attribute.String("host.name", row[0]+"-1"), attribute.String("telemetry.sdk.language", "go"),
			)),
		).Tracer("shop")
		options := []trace.SpanStartOption{trace.WithSpanKind(kinds[row[5]]), at(row[6])}
		for _, pair := range strings.Split(row[10], ",") {
			key, value, _ := strings.Cut(pair, "=")
			options = append(options, trace.WithAttributes(attribute.String(key, value)))
		}
		if linkedTrace, linkedSpan, _ := strings.Cut(row[9], "-"); linkedSpan != "" {
			options = append(options, trace.WithLinks(trace.Link{SpanContext: spanContext(linkedTrace, linkedSpan)}))
		}
		parent := context.Background()
		if row[3] != "-" {
			parent = trace.ContextWithSpanContext(parent, spanContext(row[1], row[3]))
		}
		_, span := tracer.Start(parent, row[4], options...)
		if row[8] == "error" {
			span.SetStatus(codes.Error, "declined")
			fmt.Printf("{\"level\":\"WARN\",\"msg\":\"the card was declined\",\"trace_id\":%q}\n", row[1])
		}
		span.End(at(row[7]))
		fmt.Printf("2026/03/01 13:00:02 done: %+v\n", struct{ Name string }{row[4]})
	}
}
