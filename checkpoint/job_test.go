package checkpoint

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/restart"
)

// Sources of different lengths feed slow sinks through the real exchange, under the
// real supervisor. Tasks fail, and the process is stopped and run again.
func TestSupervisedJobCountsEachRecordOnce(t *testing.T) {
	for _, graph := range []string{"a3 * b2", "a3 = b3"} {
		for name, adjust := range map[string]func(*Config){
			"aligned":    func(*Config) {},
			"unaligned":  func(c *Config) { c.Mode = exchange.Unaligned },
			"overtaking": func(c *Config) { c.OvertakeAfter = 5 * time.Millisecond },
		} {
			t.Run(graph+" "+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					j := &job{t: t, graph: chain(t, graph), config: DefaultConfig(), store: memStore(), totals: map[int]tally{}}
					j.config.Interval = 50 * time.Millisecond
					adjust(&j.config)
					runs := 1
					for ; j.run(1500*time.Millisecond) != nil; runs++ {
						require.Less(t, runs, 100)
					}
					var total tally
					for _, sink := range j.totals {
						total.Count, total.Sum = total.Count+sink.Count, total.Sum+sink.Sum
					}
					assert.Equal(t, tally{6000, 1000*1001/2 + 2000*2001/2 + 3000*3001/2}, total)
					assert.Greater(t, runs, 1)
					assert.Equal(t, name != "aligned", j.replayed, "whether records in flight were restored")
				})
			})
		}
	}
}

type tally struct{ Count, Sum uint64 }

type job struct {
	t           *testing.T
	graph       *failover.Graph
	config      Config
	store       Store
	coordinator *Coordinator
	mailboxes   sync.Map // of chan Order, by task and attempt

	mu       sync.Mutex
	totals   map[int]tally
	replayed bool
}

func (j *job) mailbox(operator string, index, attempt int) chan Order {
	box, _ := j.mailboxes.LoadOrStore(fmt.Sprint(operator, index, attempt), make(chan Order, 100))
	return box.(chan Order)
}

func (j *job) run(limit time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(j.t.Context(), limit)
	j.coordinator, err = NewCoordinator(ctx, j.store, j.graph, j.config, func(o Order) { j.mailbox(o.Operator, o.Index, o.Attempt) <- o })
	require.NoError(j.t, err)
	var coordinating sync.WaitGroup
	coordinating.Go(func() { assert.NoError(j.t, j.coordinator.Run(ctx)) })
	defer coordinating.Wait()
	defer cancel()

	config := supervisor.DefaultConfig()
	config.Strategy = restart.FixedDelay{Attempts: restart.Unlimited, Delay: 20 * time.Millisecond}
	config.PriorAttempts = j.coordinator.PriorAttempts()
	config.OnEvent = func(e supervisor.Event) {
		if failed, ok := e.(supervisor.Failed); ok {
			assert.ErrorIs(j.t, failed.Err, errBoom)
		}
	}
	connect := exchange.Connector(xt.Budget(j.t, 128, 256), exchange.DefaultConfig())
	supervised, err := supervisor.New(j.graph, func(ctx context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
		restore, err := j.coordinator.Begin(ctx, region.Region, region.Number)
		if err != nil {
			return nil, err
		}
		coordinator := j.coordinator
		context.AfterFunc(ctx, func() { coordinator.Cancel(region.Region, region.Number) })
		writers, gates, err := supervisor.Wire(region, 0, connect)
		return supervisor.Tasks{
			"a": func(ctx context.Context, a supervisor.Attempt) error {
				return j.task(ctx, a, restore, nil, writers[a.Index])
			},
			"b": func(ctx context.Context, a supervisor.Attempt) error {
				return j.task(ctx, a, restore, gates[a.Index], nil)
			},
		}, err
	}, config)
	require.NoError(j.t, err)
	return supervised.Run(ctx)
}

type jobTask struct {
	*job
	TaskState
	tally
	orders chan Order
	saving errgroup.Group
}

func (j *job) task(ctx context.Context, a supervisor.Attempt, restore Restore, in *exchange.Gate, out *exchange.Writer) (err error) {
	t := &jobTask{job: j, Operator: a.Operator, Index: a.Index, Attempt: a.Number, orders: j.mailbox(a.Operator, a.Index, a.Number)}
	ctx, cancel := context.WithCancel(ctx)
	defer func() { cancel(); _ = t.saving.Wait() }()
	states, _ := restore.For(a.Operator, a.Index)
	for _, s := range states {
		if err := t.restore(ctx, s, in); err != nil {
			return err
		}
	}
	if in == nil {
		err = t.produce(ctx, out)
	} else {
		err = t.consume(ctx, in)
	}
	if err != nil {
		return err
	}
	t.Finished = true
	t.report(ctx, nil)
	for order := (Order{}); !order.Final; {
		select {
		case order = <-t.orders:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if in != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.totals[a.Index] = t.tally
	}
	return nil
}

func (t *jobTask) restore(ctx context.Context, s TaskState, in *exchange.Gate) error {
	read := func(blob Blob, decode func(io.Reader) error) error {
		r, err := blob.Open(ctx, t.store)
		if err != nil {
			return err
		}
		return errors.Join(decode(r), r.Close())
	}
	if unread, ok := s.InFlight["in"]; ok {
		t.mu.Lock()
		t.replayed = true
		t.mu.Unlock()
		if err := read(unread, in.Restore); err != nil {
			return err
		}
	}
	return read(s.State, func(r io.Reader) error { return json.NewDecoder(r).Decode(&t.tally) })
}

// report leaves out the writers' snapshots, which are empty in one process.
func (t *jobTask) report(ctx context.Context, unread *exchange.Snapshot) {
	report, state := Report{TaskState: t.TaskState}, t.tally
	t.saving.Go(func() error {
		err := errors.Join(
			report.Save(ctx, t.store, func(w io.Writer) error { return json.NewEncoder(w).Encode(state) }),
			report.SaveInFlight(ctx, t.store, "in", unread))
		if err != nil {
			report.Declined = err.Error()
		}
		assert.NoError(t.t, t.coordinator.Tell(report))
		return nil
	})
}

func (t *jobTask) produce(ctx context.Context, out *exchange.Writer) (err error) {
	for err == nil && t.Count < uint64(1000*(t.Index+1)) {
		select {
		case order := <-t.orders:
			switch order.Kind {
			case Trigger:
				if _, err = out.Barrier(order.Barrier(time.Now())); err == nil {
					t.Barrier = order.ID
					t.report(ctx, nil)
				}
			case Abort:
				err = out.CancelBarrier(order.ID)
			}
		case <-out.Available():
			t.Count++
			err = out.Write(ctx, int(t.Count)%out.Targets(), binary.LittleEndian.AppendUint64(nil, t.Count))
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		return err
	}
	return out.Finish()
}

// consume ignores a Trigger, which comes only when its input is about to end.
func (t *jobTask) consume(ctx context.Context, in *exchange.Gate) error {
	in.Handle(exchange.Handlers{Barrier: func(b exchange.Barrier, unread *exchange.Snapshot) error {
		t.Barrier = b.ID
		t.report(ctx, unread)
		return nil
	}})
	random := rand.New(rand.NewPCG(uint64(t.Attempt), uint64(t.Index)))
	for record, err := range in.Records(ctx) {
		if err != nil {
			return err
		}
		if time.Sleep(time.Millisecond); random.IntN(1500) == 0 {
			return errBoom
		}
		t.Count, t.Sum = t.Count+1, t.Sum+binary.LittleEndian.Uint64(record)
	}
	return nil
}
