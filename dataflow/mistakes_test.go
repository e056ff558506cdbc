package dataflow_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/logtest"
	"github.com/headrace/headrace/restart"
)

func keeping[S any]() dataflow.Operator {
	return dataflow.Stateful(func(context.Context, *dataflow.Task, *S) error { return nil }, nil)
}

type hidden struct{ n int }

func (h *hidden) Save(w io.Writer) error { _, err := w.Write([]byte{byte(h.n)}); return err }

func (h *hidden) Load(r io.Reader) error {
	saved, err := io.ReadAll(r)
	h.n = int(saved[0])
	return err
}

type tree struct {
	When     time.Time
	Children map[string]*tree
}

func TestNewRefusesWhatWouldGoWrongLater(t *testing.T) {
	type stamped struct {
		time.Time
		Count int
	}
	for want, source := range map[string]dataflow.Operator{
		"source with no state":                 dataflow.Stateless(discard),
		"has no code":                          {},
		"function is nil":                      dataflow.Stateless(nil),
		"commit function is nil":               keeping[int]().WithCommit(nil),
		"state.offset is not exported":         keeping[struct{ Count, offset int }](),
		"state.ByKey[…][…].n is not exported":  keeping[struct{ ByKey map[string][]hidden }](),
		"state[key].n is not exported":         keeping[map[hidden]int](),
		"state.Next is a func":                 keeping[struct{ Next func() }](),
		"state.Min would come back as nil":     keeping[struct{ Min *int }](),
		"embeds time.Time, which alone":        keeping[stamped](),
		"it is a pointer, which starts as nil": keeping[*tree](),
	} {
		_, err := dataflow.New(graphOf(t, "a:1"), dataflow.Operators{"a": source}, dataflow.DefaultConfig())
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, `operator "a"`)
	}
	for _, source := range []dataflow.Operator{keeping[tree](), keeping[hidden](), keeping[map[string]*int](), keeping[struct{}]()} {
		require.NoError(t, newJob(t, "a:1", dataflow.Operators{"a": source}, testConfig(t)).Run(t.Context(), nil))
	}

	operators, config := dataflow.Operators{"a": keeping[int](), "b": keeping[int]()}, dataflow.DefaultConfig()
	var hybrid failover.Builder
	hybrid.Operator("a", 1)
	hybrid.Operator("b", 1)
	hybrid.Connect("a", "b", failover.AllToAll, failover.HybridFull)
	hybridGraph, err := hybrid.Build()
	require.NoError(t, err)
	for want, graph := range map[string]*failover.Graph{
		"no graph": nil, `"b" is not in the graph`: graphOf(t, "a:1"), "two edges": graphOf(t, "a:1 b:1 a>b a-b"), "is hybrid full": hybridGraph,
	} {
		_, err := dataflow.New(graph, operators, config)
		require.ErrorContains(t, err, want)
	}
	config.Pool.SegmentSize, config.Exchange.Debloat.Enabled = 128, true
	require.ErrorContains(t, config.Validate(), "segment size")
	config.Checkpoint.Keep = 0
	_, err = dataflow.New(graphOf(t, "a:1 b:1"), operators, config)
	require.ErrorContains(t, err, "Keep")
}

func TestMistakesInATaskEndTheJobAtOnce(t *testing.T) {
	type function = func(context.Context, *dataflow.Task) error
	for want, mistake := range map[string]function{
		"before the end of its input, whose rest": func(context.Context, *dataflow.Task) error { return nil },
		`no edge from it to "d"`:                  func(_ context.Context, t *dataflow.Task) error { return t.Output("d").Finish() },
		"has no commit function":                  func(_ context.Context, t *dataflow.Task) error { t.Stage("x"); return nil },
		"Ready and Await take checkpoints": func(ctx context.Context, t *dataflow.Task) error {
			return each(ctx, t, func([]byte) error { return t.Ready(ctx) })
		},
		"TickEvery is 0s": func(_ context.Context, t *dataflow.Task) error {
			t.Handle(dataflow.Handlers{Tick: func() error { return nil }})
			return nil
		},
		"target is 1": func(ctx context.Context, t *dataflow.Task) error { return t.Output("c").Write(ctx, 1, nil) },
		"it has closed an output": func(ctx context.Context, t *dataflow.Task) error {
			defer t.Output("c").Close()
			return discard(ctx, t)
		},
		"write records and not events": func(ctx context.Context, t *dataflow.Task) error {
			return errors.Join(t.Output("c").WriteEvent(ctx, 0, []byte("mine")), discard(ctx, t))
		},
	} {
		job := newJob(t, "a:1 b:1 c:1 a>b b>c", dataflow.Operators{
			"a": numbers("b", 10, 0), "b": dataflow.Stateless(mistake), "c": dataflow.Stateless(discard),
		}, testConfig(t))
		err := job.Run(t.Context(), nil)
		require.ErrorContains(t, err, want)
		require.True(t, restart.IsPermanent(err))
		require.Zero(t, job.Stats().Recovery.Restarts)
	}
	job := newJob(t, "a:1", dataflow.Operators{"a": idle(discard)}, testConfig(t))
	require.ErrorContains(t, job.Run(t.Context(), nil), "a source has no input")
	require.ErrorContains(t, job.Run(t.Context(), nil), "called twice")
}

func TestStateThatCannotBeEncodedEndsTheJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := newJob(t, "a:1", dataflow.Operators{"a": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, state *map[string]any) error {
			(*state)["unregistered"] = tree{}
			_, _, err := t.Await(ctx, make(chan int))
			return err
		}, nil)}, testConfig(t))
		require.ErrorContains(t, job.Run(t.Context(), nil), "its state cannot be saved")
		require.Zero(t, job.Stats().Recovery.Restarts)
	})
}

func TestNilFolderIsRefused(t *testing.T) {
	job := newJob(t, "a:1", dataflow.Operators{"a": keeping[int]()}, testConfig(t))
	require.ErrorContains(t, job.Run(t.Context(), (*checkpoint.Folder)(nil)), "pass a plain nil")
}

func TestAnErrorThatTheFunctionDropsStillFailsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := testConfig(t)
		config.Supervisor.Strategy = restart.None{}
		job := newJob(t, "a:1 b:1 a>b", dataflow.Operators{
			"a": numbers("b", 1000, time.Millisecond),
			"b": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				t.Handle(dataflow.Handlers{Checkpoint: func() error { return errFault }})
				_ = discard(ctx, t)
				return nil
			}),
		}, config)
		require.ErrorIs(t, job.Run(t.Context(), nil), errFault)
	})
}

func TestStatelessSourceRefusesARequestedCheckpoint(t *testing.T) {
	config := testConfig(t)
	config.Checkpoint.Interval = 0
	job := newJob(t, "a:1", dataflow.Operators{"a": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
		_, _, err := t.Await[int](ctx, nil)
		return err
	})}, config)
	start(t, job, nil)
	require.ErrorContains(t, job.Stop(t.Context()), "source with no state")
}

func TestSourceThatNeverLetsACheckpointInIsNamed(t *testing.T) {
	logged := logtest.Capture(t)
	synctest.Test(t, func(t *testing.T) {
		job := newJob(t, "deaf:1 good:1", dataflow.Operators{
			"deaf": dataflow.Stateful(func(ctx context.Context, _ *dataflow.Task, _ *int) error { return sleep(ctx, time.Hour) }, nil),
			"good": idle(nil),
		}, testConfig(t))
		crash := start(t, job, nil)
		synctest.Sleep(time.Minute)
		require.ErrorIs(t, crash(), context.Canceled)
	})
	require.Regexp(t, `WARN.*Task.Ready.*deaf\[0\]`, logged.String())
	require.NotContains(t, logged.String(), "good")
}
