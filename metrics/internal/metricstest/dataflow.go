package metricstest

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

// Dataflow returns a job whose source writes 5 records of 6 bytes and a watermark of 42 to
// the second of two sinks, over a blocking edge. That sink fails once, after it has read them.
func Dataflow(t testing.TB) *dataflow.Job {
	var b failover.Builder
	b.Operator("read", 1)
	b.Operator("store", 2)
	b.Connect("read", "store", failover.AllToAll, failover.Blocking)
	graph, err := b.Build()
	require.NoError(t, err)
	config := dataflow.DefaultConfig()
	config.Spill.Folders = []string{t.TempDir()}
	config.Supervisor.Strategy, config.Supervisor.OnEvent = restart.FixedDelay{Attempts: 1}, func(supervisor.Event) {}
	job, err := dataflow.New(graph, dataflow.Operators{
		"read": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) (err error) {
			for range 5 {
				err = errors.Join(err, t.Output("store").Write(ctx, 1, []byte("record")))
			}
			return errors.Join(err, t.Watermark(ctx, 42))
		}),
		"store": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) (err error) {
			for _, failed := range t.Records(ctx) {
				err = failed
			}
			if t.Index == 1 && t.Attempt == 1 {
				return errors.New("on purpose")
			}
			return err
		}),
	}, config)
	require.NoError(t, err)
	return job
}
