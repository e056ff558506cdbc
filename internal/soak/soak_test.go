package soak_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/soak"
	"github.com/headrace/headrace/pool"
)

var (
	duration = flag.Duration("duration", 1400*time.Millisecond, "how long the soak runs")
	seed     = flag.Uint64("seed", 1, "the soak's seed; 0 picks one")
)

const (
	segmentSize = 256
	// segments covers what the largest job requires, and far from what three would like.
	segments = 128
	clusters = 3
	// heapSlack is how far the heap at rest may rise above that after the first round.
	heapSlack = 1 << 20
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // spoilt checkpoints and starved pools are logged
	goleak.VerifyTestMain(m)
}

func TestSoak(t *testing.T) {
	for *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("seed %d", *seed)
	w := newWorld(t)
	rounds := int(min(max(*duration/(10*time.Second), 4), 20))
	var first uint64
	for round := range rounds {
		require.NoError(t, w.round(t.Context(), *duration/time.Duration(rounds)))
		time.Sleep(min(*duration/64, 300*time.Millisecond)) // timers that are yet to fire keep the last jobs alive
		now := w.rest(t)
		t.Logf("round %d: heap %d, %+v", round, now, w.tally())
		if round == 0 {
			first = now
		}
		require.LessOrEqual(t, now, first+heapSlack, "the heap has grown")
	}
	assert.Positive(t, w.tally().CancelledCalls)
}

// A world is clusters and strangers' pools that share two budgets.
type world struct {
	budgets [2]*pool.Global
	lanes   [clusters]lane
	randoms [2]*rand.Rand // of each budget's strangers
	// before ignores the goroutines that were there at the start.
	before goleak.Option
}

type lane struct {
	soak.Cluster
	random *rand.Rand
	tally  soak.Tally
}

func newWorld(t *testing.T) *world {
	w := &world{before: goleak.IgnoreCurrent()}
	for host := range w.budgets {
		budget, err := pool.NewGlobal(pool.Config{Memory: segments * segmentSize, SegmentSize: segmentSize, RequestTimeout: 20 * time.Second})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, budget.Close()) })
		w.budgets[host], w.randoms[host] = budget, rand.New(rand.NewPCG(*seed, uint64(clusters+host)))
	}
	for i := range w.lanes {
		l := &w.lanes[i]
		l.Budgets, l.Dial, l.random = w.budgets, loopback, rand.New(rand.NewPCG(*seed, uint64(i)))
		t.Cleanup(l.Close)
	}
	w.lanes[clusters-1].Dial = soak.Pipe
	return w
}

func loopback() (a, b net.Conn, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	if a, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		return nil, nil, err
	}
	b, err = listener.Accept()
	return a, b, err
}

// round starts jobs for the given time, at least one in each lane, and waits for the last of them.
func (w *world) round(ctx context.Context, length time.Duration) error {
	end := time.Now().Add(length)
	all, ctx := errgroup.WithContext(ctx)
	busy, done := context.WithCancel(ctx)
	for host, budget := range w.budgets {
		all.Go(func() (err error) {
			for busy.Err() == nil && err == nil {
				err = errors.Join(visit(ctx, budget, w.randoms[host]), checkBudget(budget))
			}
			return err
		})
	}
	jobs, jobsCtx := errgroup.WithContext(ctx)
	for i := range w.lanes {
		jobs.Go(func() (err error) {
			for n := 0; err == nil && (n == 0 || time.Now().Before(end)); n++ {
				err = w.lanes[i].runJob(jobsCtx, i == 0)
			}
			return err
		})
	}
	all.Go(func() error {
		defer done()
		return jobs.Wait()
	})
	return all.Wait()
}

// runJob can spare the connection, so that one lasts the whole soak and shows what it accumulates.
func (l *lane) runJob(ctx context.Context, spare bool) error {
	job := soak.RandomJob(l.random.Uint64())
	if spare {
		job.Faults = slices.DeleteFunc(job.Faults, func(f soak.Fault) bool { return f == soak.Cut })
	}
	tally, err := l.Run(ctx, job)
	l.tally.Add(tally)
	return err
}

// visit is the life of a stranger's pool. It takes what it can get in a moment,
// and checks that nobody else writes to that.
func visit(ctx context.Context, budget *pool.Global, random *rand.Rand) error {
	if random.IntN(16) == 0 {
		budget.ReleaseIdle()
	}
	required := 1 + random.IntN(16)
	local, err := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: required, Max: required + random.IntN(segments)}))
	if _, short := errors.AsType[*pool.ShortageError](err); short {
		time.Sleep(time.Millisecond)
		return nil
	} else if err != nil {
		return err
	}
	defer local.Close()

	ctx, cancel := context.WithTimeout(ctx, time.Duration(random.IntN(3000))*time.Microsecond)
	defer cancel()
	stamp := bytes.Repeat([]byte{byte(random.Uint32())}, segmentSize)
	var held []buffer.Buffer
	for err == nil && len(held) <= segments {
		var b buffer.Buffer
		if b, err = local.Get(ctx); err == nil {
			copy(b.Bytes()[:segmentSize], stamp)
			held = append(held, b)
		}
	}
	switch {
	case err == nil:
		err = errors.New("one pool holds more than the budget")
	case ctx.Err() != nil:
		err = checkBudget(budget)
	}
	if random.IntN(2) == 0 {
		local.Close()
	}
	for _, b := range held {
		if !bytes.Equal(b.Bytes()[:segmentSize], stamp) {
			err = errors.New("a buffer has two owners")
		}
		b.Release()
	}
	time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
	return err
}

func checkBudget(budget *pool.Global) error {
	if s := budget.Stats(); max(s.Required, s.Allocated, s.Held, s.PeakHeld, s.InUse) > segments {
		return fmt.Errorf("the budget is passed: %+v", s)
	}
	return nil
}

// rest waits until the connections have dealt with the last jobs' ends, and
// checks that nothing of those is left, and returns the size of the heap.
func (w *world) rest(t *testing.T) uint64 {
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for _, budget := range w.budgets {
			s := budget.Stats()
			assert.Zero(t, int64(s.Pools+s.Held)+s.Leased+s.Charged, "memory is left: %+v", s)
		}
	}, 10*time.Second, time.Millisecond)
	// A count would also see the goroutine of a timer that is just firing.
	goleak.VerifyNone(t, w.before, goleak.IgnoreAnyFunction("github.com/headrace/headrace/exchange/remote.(*Conn).run"))
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return memory.HeapAlloc
}

func (w *world) tally() (total soak.Tally) {
	for i := range w.lanes {
		total.Add(w.lanes[i].tally)
	}
	return total
}
