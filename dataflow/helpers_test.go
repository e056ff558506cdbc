package dataflow_test

import (
	"context"
	"encoding/binary"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// graphOf takes operators such as "a:2", and edges such as "a>b" for all-to-all, "a-b" for
// pointwise and "a|b" for blocking and all-to-all.
func graphOf(t testing.TB, description string) *failover.Graph {
	var b failover.Builder
	for word := range strings.FieldsSeq(description) {
		at := strings.IndexAny(word, ":>-|")
		switch from, to := word[:at], word[at+1:]; word[at] {
		case ':':
			parallelism, err := strconv.Atoi(to)
			require.NoError(t, err)
			b.Operator(from, parallelism)
		case '>':
			b.Connect(from, to, failover.AllToAll, failover.Pipelined)
		case '-':
			b.Connect(from, to, failover.Pointwise, failover.Pipelined)
		case '|':
			b.Connect(from, to, failover.AllToAll, failover.Blocking)
		}
	}
	graph, err := b.Build()
	require.NoError(t, err)
	return graph
}

// testConfig has small buffers, ten checkpoints a second and quick restarts.
func testConfig(t testing.TB) dataflow.Config {
	config := dataflow.DefaultConfig()
	config.Pool.SegmentSize, config.Pool.Memory = 128, 1<<20
	config.Checkpoint.Interval = 100 * time.Millisecond
	config.Supervisor.Strategy = restart.FixedDelay{Attempts: 50, Delay: time.Millisecond}
	config.Spill.Folders = []string{t.TempDir()}
	return config
}

func newJob(t testing.TB, graph string, operators dataflow.Operators, config dataflow.Config) *dataflow.Job {
	job, err := dataflow.New(graphOf(t, graph), operators, config)
	require.NoError(t, err)
	return job
}

// start returns a function that ends the job as a crash would, and returns its result.
func start(t testing.TB, job *dataflow.Job, store checkpoint.Store) (crash func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- job.Run(ctx, store) }()
	crash = sync.OnceValue(func() error { cancel(); return <-result })
	t.Cleanup(func() { _ = crash() })
	return crash
}

// numbers is a source each of whose tasks writes its own numbers, 0 to count-1, to each target in turn.
func numbers(to string, count uint64, pause time.Duration) dataflow.Operator {
	return dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, next *uint64) error {
		for out := t.Output(to); *next < count; *next++ {
			err := t.Ready(ctx)
			if pause > 0 {
				_, _, err = t.Await(ctx, time.After(pause))
			}
			if err == nil {
				err = out.Write(ctx, int(*next%uint64(out.Targets())), binary.BigEndian.AppendUint64(nil, *next))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, nil)
}

// each is the usual loop.
func each(ctx context.Context, t *dataflow.Task, do func(record []byte) error) error {
	for record, err := range t.Records(ctx) {
		if err == nil {
			err = do(record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func discard(ctx context.Context, t *dataflow.Task) error {
	return each(ctx, t, func([]byte) error { return nil })
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// idle is a source that writes nothing and never ends, after it has called first.
func idle(first func(context.Context, *dataflow.Task) error) dataflow.Operator {
	return dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, _ *struct{}) error {
		if first != nil {
			if err := first(ctx, t); err != nil {
				return err
			}
		}
		_, _, err := t.Await[int](ctx, nil)
		return err
	}, nil)
}

// A journal is a list that tasks add to.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return append([]T(nil), j.entries...)
}

// An outbox is the far side of a two-phase sink that stages each number.
type outbox struct {
	seen sync.Map
	journal[uint64]
}

func (o *outbox) sink(before func(context.Context, *dataflow.Task) error) dataflow.Operator {
	return dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
		count := 0
		return each(ctx, t, func(record []byte) error {
			count++
			t.Stage(string(record) + strconv.Itoa(t.Index) + "-" + strconv.Itoa(t.Attempt) + "-" + strconv.Itoa(count))
			if before == nil {
				return nil
			}
			return before(ctx, t)
		})
	}).WithCommit(o.commit)
}

func (o *outbox) commit(_ context.Context, _ *dataflow.Task, staged string) error {
	if _, repeated := o.seen.LoadOrStore(staged, true); !repeated {
		o.add(binary.BigEndian.Uint64([]byte(staged)))
	}
	return nil
}

func upTo(n uint64) (all []uint64) {
	for i := range n {
		all = append(all, i)
	}
	return all
}
