package exchange_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

// A scriptedWrite is one step of a producer. The same script must give the same
// result under any settings.
type scriptedWrite struct {
	target, size int
	event        bool
}

func pickOne[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomScript(r *rand.Rand, steps, targets int) (script []scriptedWrite) {
	for range steps {
		step := scriptedWrite{r.IntN(targets), r.IntN(pickOne(r, 1, 30, 30, 30, 130, 130, 1500)), r.IntN(10) == 0}
		if r.IntN(8) == 0 {
			step.target = exchange.All
		}
		script = append(script, step)
	}
	return script
}

func randomSetup(t *testing.T, r *rand.Rand, tr xt.Transport) xt.Setup {
	s := xt.NewSetup(1+r.IntN(3), 1+r.IntN(3))
	s.SegmentSize = pickOne(r, 64, 128, 512, 4096)
	s.Buffers = pool.Sizing{PerChannel: r.IntN(3), Floating: pickOne(r, 1, 2, 8), RequiredMax: pickOne(r, 1, 4, pool.Unlimited)}
	s.MaxBuffersPerChannel, s.Overdraft = pickOne(r, 1, 3, 10), pickOne(r, 0, 1, 5)
	s.FlushTimeout = pickOne(r, 0, 20*time.Microsecond, 100*time.Millisecond, exchange.NeverFlush)
	if s.Debloat.Enabled = r.IntN(2) == 0; s.Debloat.Enabled {
		s.Debloat.Policy = pickOne[debloat.Policy](r, debloat.Adaptive{}, debloat.Classic{})
		s.Debloat.Target, s.Debloat.Period, s.Debloat.Samples = time.Millisecond, time.Millisecond, 2
		s.Debloat.MinBufferSize, s.Debloat.StartingBufferSize = 16, pickOne(r, 16, 64)
	}

	edge := exchange.AllToAll(s.Producers, s.Consumers)
	ends := []exchange.Edge{edge}
	if tr.IsRemote() {
		ends = []exchange.Edge{edge.Sending(), edge.Receiving()}
	}
	s.Segments = 0
	for _, end := range ends {
		memory, err := exchange.MemoryFor(s.SegmentSize, s.Config, end)
		require.NoError(t, err)
		s.Segments = max(s.Segments, int(memory.Required)/s.SegmentSize)
	}
	s.Segments += pickOne(r, 0, 0, 3, 100)
	return s
}

// dawdle varies who runs ahead of whom. Only a fake clock is quick enough to sleep on.
func dawdle(r *rand.Rand, tr xt.Transport) {
	switch n := r.IntN(40); {
	case n == 0 && tr.Synctest:
		time.Sleep(pickOne(r, 50*time.Microsecond, 3*time.Millisecond, 3*time.Millisecond, 120*time.Millisecond))
	case n < 3:
		runtime.Gosched()
	}
}

// writeSomehow writes a record through any of the calls that can.
func writeSomehow(ctx context.Context, r *rand.Rand, w *exchange.Writer, target int, record []byte) error {
	switch r.IntN(8) {
	case 0:
		_, err := w.WriteBatch(ctx, target, [][]byte{record})
		return err
	case 1:
		record = append(w.AvailableBuffer(target, r.IntN(1+len(record))), record...)
	case 2:
		w.IsAvailable()
	case 3:
		w.Flush()
	case 4: // gives up at the first wait, perhaps inside the record
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		if err := w.Write(cancelled, target, record); !errors.Is(err, context.Canceled) {
			return err
		}
	case 5:
		err := w.TryWrite(target, record)
		for tries := 0; errors.Is(err, exchange.ErrWouldBlock); tries++ {
			if tries == 100_000 {
				panic(fmt.Sprintf("TryWrite of %d bytes to %d spins: %+v", len(record), target, w.Stats())) // which would keep a bubble's clock, and so ctx, from ever ending it
			}
			select {
			case <-w.Available():
			case <-ctx.Done():
				return ctx.Err()
			}
			err = w.TryWrite(target, record)
		}
		if !errors.Is(err, exchange.ErrRecordTooLarge) {
			return err
		}
	}
	return w.Write(ctx, target, record)
}

// readSomehow reads a record with or without blocking.
func readSomehow(ctx context.Context, r *rand.Rand, g *exchange.Gate) ([]byte, error) {
	if r.IntN(2) == 0 {
		return g.Read(ctx)
	}
	for {
		if record, err := g.TryRead(); !errors.Is(err, exchange.ErrWouldBlock) {
			return record, err
		}
		select {
		case <-g.Available():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// A scriptedJob has a producer for each writer of an edge, and a consumer for each gate.
type scriptedJob struct {
	*xt.Edge
	ctx       context.Context
	transport xt.Transport
	scripts   [][]scriptedWrite
}

func newScriptedJob(t *testing.T, r *rand.Rand, tr xt.Transport, steps int) *scriptedJob {
	setup := randomSetup(t, r, tr)
	if tr.Synctest && r.IntN(3) == 0 {
		// The job starts starved, and gets its budget a segment at a time.
		setup.Prepare = func(budget *pool.Global) {
			release, pause := hoardBudget(t, budget, setup.Segments), pickOne(r, time.Millisecond, 30*time.Millisecond)
			dripping := xt.Go(func() error {
				for range setup.Segments {
					time.Sleep(pause)
					release(1)
				}
				return nil
			})
			t.Cleanup(func() { dripping.Succeeds(t) })
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%+v", setup)
		}
	})
	job := &scriptedJob{Edge: tr.Connect(t, setup), ctx: xt.Context(t), transport: tr}
	for range job.Writers {
		job.scripts = append(job.scripts, randomScript(r, steps, setup.Consumers))
	}
	return job
}

func (j *scriptedJob) requireNothingLeft(t *testing.T) {
	if j.transport.Synctest {
		time.Sleep(10 * time.Second) // for a hoard to run out
	}
	requireNothingLeft(t, j.Edge)
}

// start returns the producers, and then the consumers.
func (j *scriptedJob) start(t *testing.T, r *rand.Rand) (tasks []*xt.Call) {
	for i := range j.Writers {
		r := rand.New(rand.NewPCG(r.Uint64(), 0))
		tasks = append(tasks, xt.Go(func() error { return j.produce(r, i) }))
	}
	for i := range j.Gates {
		r := rand.New(rand.NewPCG(r.Uint64(), 0))
		tasks = append(tasks, xt.Go(func() error { return j.consume(t, r, i) }))
	}
	return tasks
}

func (j *scriptedJob) produce(r *rand.Rand, producer int) (err error) {
	w := j.Writers[producer]
	defer w.Close()
	for seq, step := range j.scripts[producer] {
		dawdle(r, j.transport)
		if payload := xt.Record(producer, seq, step.size); step.event {
			err = w.WriteEvent(j.ctx, step.target, payload)
		} else {
			err = writeSomehow(j.ctx, r, w, step.target, payload)
		}
		if err != nil {
			return err
		}
	}
	if err := w.Finish(); err != nil {
		return err
	}
	return w.Wait(j.ctx)
}

// consume fails the test unless it gets a prefix of each script, and all of them before io.EOF.
func (j *scriptedJob) consume(t *testing.T, r *rand.Rand, consumer int) error {
	g, next := j.Gates[consumer], make([]int, len(j.scripts))
	defer g.Close()
	advance := func(producer int) (seq int, step scriptedWrite, ok bool) {
		for seq := next[producer]; seq < len(j.scripts[producer]); seq++ {
			if step := j.scripts[producer][seq]; step.target == consumer || step.target == exchange.All {
				next[producer] = seq + 1
				return seq, step, true
			}
		}
		return 0, step, false
	}
	check := func(payload []byte, event bool) error {
		seq, step, ok := advance(g.Source())
		if !ok || step.event != event || !bytes.Equal(payload, xt.Record(g.Source(), seq, step.size)) {
			t.Errorf("gate %d got %d bytes from channel %d, want step %d: %+v", consumer, len(payload), g.Source(), seq, step)
			return assert.AnError
		}
		return nil
	}
	g.Handle(exchange.Handlers{Event: func(event []byte) error { return check(event, true) }})
	for {
		record, err := readSomehow(j.ctx, r, g)
		if errors.Is(err, io.EOF) {
			for producer := range j.scripts {
				seq, _, more := advance(producer)
				assert.False(t, more, "gate %d ended before step %d of channel %d", consumer, seq, producer)
			}
			return nil
		}
		if err == nil {
			dawdle(r, j.transport)
			err = check(record, false)
		}
		if err != nil {
			return err
		}
	}
}

var scriptSeeds = flag.Int("seeds", 30, "number of seeds for the scripted jobs")

// eachSeed gives most seeds to the transports that are quickest. A subtest's name replays it.
func eachSeed(t *testing.T, test func(*testing.T, *rand.Rand, xt.Transport)) {
	for seed := range *scriptSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for i, tr := range xt.All() {
				if tr.Synctest || seed%3 == i%3 {
					tr.Run(t, func(t *testing.T, tr xt.Transport) { test(t, rand.New(rand.NewPCG(uint64(seed), 1)), tr) })
				}
			}
		})
	}
}

func TestSameRecordsArriveWhateverTheSettings(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand, tr xt.Transport) {
		job := newScriptedJob(t, r, tr, 80)
		for i, task := range job.start(t, r) {
			assert.NoError(t, task.Wait(), "task %d", i)
		}
		job.requireNothingLeft(t)
		for _, budget := range []*pool.Global{job.Sending, job.Receiving} {
			assert.LessOrEqual(t, budget.Stats().PeakHeld, budget.Stats().Total)
		}
	})
}

func TestFailureAtAnyMomentEndsEveryTaskAndLeavesNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand, tr xt.Transport) {
		job := newScriptedJob(t, r, tr, 80)
		tasks := job.start(t, r)
		w, g := pickOne(r, job.Writers...), pickOne(r, job.Gates...)
		for due := r.Int64N(60); w.Stats().Records < due && job.ctx.Err() == nil; g.Stats() {
			if tr.Synctest {
				dawdle(r, tr) // mostly does not sleep, so that the tasks are caught on the move
			} else {
				time.Sleep(time.Microsecond) // spinning would starve the network poller
			}
		}
		var saboteurs sync.WaitGroup
		for _, victim := range pickOne(r, []writerOrGate{w}, []writerOrGate{g}, []writerOrGate{w, g, w, g}) {
			saboteurs.Go(func() { victim.Fail(assert.AnError) })
		}
		saboteurs.Wait()
		for _, task := range tasks {
			_ = task.Wait()
		}
		require.NoError(t, job.ctx.Err(), "a task hung")
		job.requireNothingLeft(t)
	})
}
