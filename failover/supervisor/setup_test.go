package supervisor_test

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

func TestTearDownRunsInReverseAndBeforeTheNextSetUp(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("a", 1)
		var log []string
		s.setUp = func(r *supervisor.RegionAttempt) error {
			note := func(what string) { log = append(log, fmt.Sprint(what, r.Number, "@", s.now())) }
			r.Defer(func() error { note("first"); return nil })
			r.Defer(func() error { note("second"); time.Sleep(5 * sec); return nil })
			if r.Number == 1 {
				return errBoom
			}
			note("up")
			return nil
		}
		require.NoError(t, s.run())
		assert.Equal(t, []string{"second1@0s", "first1@5s", "up2@5s", "second2@15s", "first2@20s"}, log)
		assert.Equal(t, []string{"set-up of region 0: boom"}, s.failures())
		s.started("a0", 5*sec)
	})
}

func TestSetUpAndTearDownCanFailInAnyWay(t *testing.T) {
	for want, fail := range map[string]func() error{
		"boom":           func() error { return errBoom },
		"panic: bang":    func() error { panic("bang") },
		"runtime.Goexit": func() error { runtime.Goexit(); return nil },
	} {
		scripted(t, func(t *testing.T, s *script) {
			s.Operator("a", 1)
			tearDowns := 0
			s.setUp = func(r *supervisor.RegionAttempt) error {
				r.Defer(func() error { tearDowns++; return nil })
				switch r.Number {
				case 1:
					return fail()
				case 2:
					r.Defer(fail)
				}
				return nil
			}
			require.NoError(t, s.run())
			assert.Equal(t, 3, tearDowns)
			require.Len(t, s.failures(), 2)
			assert.Contains(t, s.failures()[0], "set-up of region 0: "+want)
			assert.Contains(t, s.failures()[1], "tear-down of region 0: "+want)
		})
	}
}

func TestTearDownErrorIsNotTheCauseOfAnEarlierSymptom(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.config.Strategy = restart.None{}
		s.Operator("a", 1)
		s.does["a0#1"] = work(sec, brokenChannel{errBoom})
		s.setUp = func(r *supervisor.RegionAttempt) error {
			r.Defer(func() error { return errOther })
			return nil
		}
		assert.Error(t, s.run())
		assert.Equal(t, []string{"a[0]: channel broken: boom", "stale tear-down of region 0: other"}, s.failures())
	})
}

// runSetUp runs two pointwise lanes of two producers and one consumer, joined
// by edge 0, and a blocking edge 1 beside it.
func runSetUp(t *testing.T, setUp supervisor.SetUp) error {
	var b failover.Builder
	b.Operator("a", 4)
	b.Operator("b", 2)
	b.Connect("a", "b", failover.Pointwise, failover.Pipelined)
	b.Connect("a", "b", failover.Pointwise, failover.Blocking)
	graph, err := b.Build()
	require.NoError(t, err)
	job, err := supervisor.New(graph, setUp, supervisor.DefaultConfig())
	require.NoError(t, err)
	return job.Run(t.Context())
}

func nothing(context.Context, supervisor.Attempt) error { return nil }

func TestSetUpContextEndsBeforeTheTearDown(t *testing.T) {
	require.NoError(t, runSetUp(t, func(ctx context.Context, r *supervisor.RegionAttempt) (supervisor.Tasks, error) {
		r.Defer(func() error { assert.Error(t, ctx.Err()); return nil })
		return supervisor.Tasks{"a": nothing, "b": nothing}, ctx.Err()
	}))
}

func TestMissingTaskIsNotRetried(t *testing.T) {
	assert.ErrorContains(t, runSetUp(t, supervisor.Tasks{"a": nothing}.SetUp), `no task for operator "b"`)
}

type closer struct {
	position int
	closed   *sync.WaitGroup
}

func (c closer) Close() error { c.closed.Done(); return nil }

func closers(n int, open *sync.WaitGroup) (all []closer) {
	open.Add(n)
	for i := range n {
		all = append(all, closer{i, open})
	}
	return all
}

func TestWireHandsEachTaskItsEnd(t *testing.T) {
	scripted(t, func(t *testing.T, _ *script) {
		var open sync.WaitGroup
		require.NoError(t, runSetUp(t, func(_ context.Context, r *supervisor.RegionAttempt) (supervisor.Tasks, error) {
			writers, readers, err := supervisor.Wire(r, 0, func(p, c int) ([]closer, []closer, error) {
				return closers(p, &open), closers(c, &open), nil
			})
			lane := int(r.Region)
			assert.True(t, maps.Equal(map[int]closer{2 * lane: {0, &open}, 2*lane + 1: {1, &open}}, writers))
			assert.True(t, maps.Equal(map[int]closer{lane: {0, &open}}, readers))
			return supervisor.Tasks{"a": nothing, "b": nothing}, err
		}))
		open.Wait()
	})
}

func TestWireRefusesMistakes(t *testing.T) {
	for want, c := range map[string]struct {
		edge failover.Edge
		err  error
	}{
		"got 0 writers and 0 readers, want 2 and 1": {0, nil},
		"wiring edge 0: boom":                       {0, restart.Permanent(errBoom)},
		"it is blocking, want pipelined":            {1, nil},
		"no edge 2":                                 {2, nil},
	} {
		assert.ErrorContains(t, runSetUp(t, func(_ context.Context, r *supervisor.RegionAttempt) (supervisor.Tasks, error) {
			_, _, err := supervisor.Wire(r, c.edge, func(int, int) (_, _ []closer, _ error) { return nil, nil, c.err })
			return nil, err
		}), want)
	}
}

func TestNewAndRunRefuseMistakes(t *testing.T) {
	var b failover.Builder
	b.Operator("a", 1)
	graph, err := b.Build()
	require.NoError(t, err)
	setUp, config := supervisor.Tasks{"a": nothing}.SetUp, supervisor.DefaultConfig()

	_, err = supervisor.New(nil, setUp, config)
	assert.ErrorContains(t, err, "no graph")
	_, err = supervisor.New(graph, nil, config)
	assert.ErrorContains(t, err, "set-up function is nil")
	_, err = supervisor.New(graph, setUp, supervisor.Config{CauseWait: -sec})
	for _, want := range []string{"Config.Strategy is <nil>", "Config.Planner is <nil>", "Config.Grace is 0s", "Config.CauseWait is -1s"} {
		assert.ErrorContains(t, err, want)
	}
	_, err = supervisor.New(graph, setUp, supervisor.Config{Strategy: restart.FixedDelay{Attempts: -1}})
	assert.ErrorContains(t, err, "FixedDelay.Attempts is -1")

	job, err := supervisor.New(graph, setUp, config)
	require.NoError(t, err)
	require.NoError(t, job.Run(t.Context()))
	assert.ErrorContains(t, job.Run(t.Context()), "twice")
	assert.NoError(t, supervisor.Attempt{}.AwaitInputs(t.Context()), "a task can be tested without a job")
}
