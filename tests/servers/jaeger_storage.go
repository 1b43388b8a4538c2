// Package jaegerstorage replaces Jaeger's table of databases with just its own in-memory store.
// The clients of Elasticsearch, ClickHouse and Cassandra would be most of the build.
package jaegerstorage

import (
	"context"
	"errors"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension"

	"github.com/jaegertracing/jaeger/internal/storage/v1"
	settings "github.com/jaegertracing/jaeger/internal/storage/v1/memory"
	"github.com/jaegertracing/jaeger/internal/storage/v2/api/tracestore"
	"github.com/jaegertracing/jaeger/internal/storage/v2/memory"
	"github.com/jaegertracing/jaeger/internal/telemetry"
)

var (
	ID              = component.MustNewID("jaeger_storage")
	store, storeErr = memory.NewFactory(settings.Configuration{MaxTraces: 100_000}, telemetry.NoopSettings())
)

type idleExtension struct {
	component.StartFunc
	component.ShutdownFunc
}

func NewFactory() extension.Factory {
	config := func() component.Config { return &struct{}{} }
	create := func(context.Context, extension.Settings, component.Config) (extension.Extension, error) {
		return idleExtension{}, nil
	}
	return extension.NewFactory(ID.Type(), config, create, component.StabilityLevelBeta)
}

func GetTraceStoreFactory(string, component.Host) (tracestore.Factory, error) {
	return store, storeErr
}

func GetMetricStorageFactory(string, component.Host) (storage.MetricStoreFactory, error) {
	return nil, errors.New("this build stores no metrics")
}
