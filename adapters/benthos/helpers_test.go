package benthos_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"

	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"
)

// A rig is a real stream from a function, through a buffer, to a function.
type rig struct {
	env    *service.Environment // or nil
	buffer string
	extra  string // more of the stream's file
	count  int64  // of batches
	read   func(i int64) service.MessageBatch
	write  func(context.Context, service.MessageBatch) error

	next, acked, nacked atomic.Int64
}

type (
	input  struct{ *rig }
	output struct{ *rig }
)

func (*rig) Connect(context.Context) error { return nil }
func (*rig) Close(context.Context) error   { return nil }

func (in input) ReadBatch(context.Context) (service.MessageBatch, service.AckFunc, error) {
	i := in.next.Add(1) - 1
	if i >= in.count {
		return nil, nil, service.ErrEndOfInput
	}
	return in.read(i), func(_ context.Context, err error) error {
		if err == nil {
			in.acked.Add(1)
		} else {
			in.nacked.Add(1)
		}
		return nil
	}, nil
}

func (out output) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	return out.write(ctx, batch)
}

func (r *rig) build(t testing.TB) *service.Stream {
	if r.env == nil {
		r.env = service.NewEnvironment()
	}
	require.NoError(t, r.env.RegisterBatchInput("rig", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchInput, error) { return input{r}, nil }))
	require.NoError(t, r.env.RegisterBatchOutput("rig", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			return output{r}, service.BatchPolicy{}, 1, nil
		}))
	builder := r.env.NewStreamBuilder()
	require.NoError(t, builder.SetYAML("input: {rig: {}}\noutput: {rig: {}}\nlogger: {level: none}\nbuffer: {"+r.buffer+"}\n"+r.extra))
	stream, err := builder.Build()
	require.NoError(t, err)
	return stream
}

func (r *rig) run(t testing.TB) { require.NoError(t, r.build(t).Run(t.Context())) }

func one(m *service.Message) service.MessageBatch { return service.MessageBatch{m} }

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what sync.Pools hold
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
