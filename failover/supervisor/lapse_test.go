package supervisor_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/restart"
)

type (
	source func(ctx context.Context, w *exchange.Writer, attempt int) error
	sink   func(ctx context.Context, g *exchange.Gate, attempt int) error
)

// runByDefault runs two sources and a sink with default settings, for at most a day.
func runByDefault(t *testing.T, write source, read sink) (restarts int, err error) {
	var b failover.Builder
	b.Operator("source", 2)
	b.Operator("sink", 1)
	edge := b.Connect("source", "sink", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	require.NoError(t, err)
	connect := exchange.Connector(xt.Budget(t, 64, 256), exchange.DefaultConfig())
	job, err := supervisor.New(graph, func(_ context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
		writers, gates, err := supervisor.Wire(region, edge, connect)
		return supervisor.Tasks{
			"source": func(ctx context.Context, a supervisor.Attempt) error {
				if a.Index == 0 {
					return writers[0].Finish()
				}
				return write(ctx, writers[1], a.Number)
			},
			"sink": func(ctx context.Context, a supervisor.Attempt) error { return read(ctx, gates[0], a.Number) },
		}, err
	}, supervisor.DefaultConfig())
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
	defer cancel()
	err = job.Run(ctx)
	return job.Stats().Restarts, err
}

func writeMany(ctx context.Context, w *exchange.Writer, _ int) error {
	return (&xt.Stream{Size: 100}).Write(ctx, w, 0, 1000)
}

func writeAndFinish(ctx context.Context, w *exchange.Writer, attempt int) error {
	if err := writeMany(ctx, w, attempt); err != nil {
		return err
	}
	return w.Finish()
}

func readOne(ctx context.Context, g *exchange.Gate, _ int) error {
	_, err := g.Read(ctx)
	return err
}

func readAll(ctx context.Context, g *exchange.Gate, _ int) error {
	for _, err := range g.Records(ctx) {
		if err != nil {
			return err
		}
	}
	return nil
}

// closing closes the task's end itself, and takes d more to return.
func closing[E io.Closer](d time.Duration, task func(context.Context, E, int) error) func(context.Context, E, int) error {
	return func(ctx context.Context, end E, attempt int) error {
		defer time.Sleep(d)
		defer end.Close()
		return task(ctx, end, attempt)
	}
}

// flattening keeps only the text of the task's error, as %v does.
func flattening[E any](task func(context.Context, E, int) error) func(context.Context, E, int) error {
	return func(ctx context.Context, end E, attempt int) error {
		if err := task(ctx, end, attempt); err != nil {
			return errors.New(err.Error())
		}
		return nil
	}
}

func TestTaskThatKeepsReturningInMidStreamEndsTheJob(t *testing.T) {
	const (
		noFinish = "source[1]: returned nil without calling Finish on its writer in two attempts running"
		early    = "sink[0]: returned nil before the end of its input in two attempts running"
	)
	for name, c := range map[string]struct {
		write source
		read  sink
		want  string
	}{
		"no Finish":                       {writeMany, readAll, noFinish},
		"Close for Finish":                {closing(0, writeMany), readAll, noFinish},
		"Close, and a slow return":        {closing(5*sec, writeMany), readAll, noFinish},
		"no Finish, flattened error":      {writeMany, flattening(readAll), noFinish},
		"Close, flattened error":          {closing(ms, writeMany), closing(0, flattening(readAll)), noFinish},
		"early sink":                      {writeAndFinish, readOne, early},
		"early sink that closes":          {writeAndFinish, closing(0, readOne), early},
		"early sink with a slow return":   {writeAndFinish, closing(5*sec, readOne), early},
		"early sink, flattened error":     {closing(0, flattening(writeAndFinish)), readOne, early},
		"sink that does not read a thing": {writeAndFinish, func(context.Context, *exchange.Gate, int) error { return nil }, early},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				restarts, err := runByDefault(t, c.write, c.read)
				require.ErrorContains(t, err, c.want)
				assert.True(t, restart.IsPermanent(err))
				assert.LessOrEqual(t, restarts, 2)
			})
		})
	}
}

func TestReturnInMidStreamThatARestartMayCure(t *testing.T) {
	failsThrice := func(ctx context.Context, w *exchange.Writer, attempt int) error {
		if time.Sleep(sec); attempt <= 3 {
			return errBoom
		}
		return writeAndFinish(ctx, w, attempt)
	}
	swallows := func(ctx context.Context, g *exchange.Gate, attempt int) error {
		_ = readAll(ctx, g, attempt)
		return nil
	}
	for name, c := range map[string]struct {
		write    source
		read     sink
		restarts int
	}{
		"not twice running": {writeAndFinish, func(ctx context.Context, g *exchange.Gate, attempt int) error {
			return []sink{readOne, func(context.Context, *exchange.Gate, int) error { return errBoom }, readOne, readAll}[attempt-1](ctx, g, attempt)
		}, 3},
		"cancelled":                      {failsThrice, swallows, 3},
		"cancelled, and closing":         {failsThrice, closing(0, swallows), 3},
		"cut off by a failing neighbour": {closing(100*ms, failsThrice), swallows, 3},
		"after the writer has finished": {
			func(ctx context.Context, w *exchange.Writer, _ int) error {
				return errors.Join((&xt.Stream{Size: 100}).Write(ctx, w, 0, 3), w.Finish())
			},
			func(ctx context.Context, g *exchange.Gate, attempt int) error {
				time.Sleep(sec)
				return readOne(ctx, g, attempt)
			}, 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				restarts, err := runByDefault(t, c.write, c.read)
				require.NoError(t, err)
				assert.Equal(t, c.restarts, restarts)
			})
		})
	}
}
