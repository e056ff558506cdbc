package supervisor_test

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

// A synctest bubble fails if it leaves a goroutine behind.
func TestRandomFaultsLeaveTheOutputUnchanged(t *testing.T) {
	restarts, losses := 0, 0
	for seed := range uint64(1000) {
		synctest.Test(t, func(t *testing.T) {
			clean, faulty := newSimulation(t, seed), newSimulation(t, seed)
			clean.run(0)
			faulty.run(12)
			require.Zero(t, clean.job.Stats().Restarts, "seed %d", seed)
			require.Equal(t, clean.output, faulty.output, "seed %d", seed)
			restarts += faulty.job.Stats().Restarts
			losses += faulty.losses
		})
	}
	t.Logf("%d restarts, %d lost partitions", restarts, losses)
	assert.Greater(t, restarts, 2000)
	assert.Greater(t, losses, 300)
}

// simulation is a random job in which every task hashes what it reads, and
// writes the hash to each of its edges: pipelined ones in pooled buffers, the
// others to a store that can lose them.
type simulation struct {
	t         *testing.T
	seed      uint64
	graph     *failover.Graph
	pipelined []failover.Edge
	stored    []failover.Partition
	job       *supervisor.Job
	buffers   *pool.Local
	losses    int

	mu      sync.Mutex
	rng     *rand.Rand
	faults  int // left to inject
	store   map[failover.Partition]message
	gone    map[failover.Partition]bool
	active  map[failover.Region]bool
	running map[failover.Task]bool
	output  []uint64    // by task
	attempt []int       // by task: the last to start
	read    [][]message // by task: what its last attempt read
}

type message struct {
	hash    uint64
	from    failover.Task
	attempt int
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	rng := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		t: t, seed: seed, rng: rng, running: map[failover.Task]bool{},
		store: map[failover.Partition]message{}, gone: map[failover.Partition]bool{}, active: map[failover.Region]bool{},
	}
	var b failover.Builder
	var widths []int
	for to := range 2 + rng.IntN(4) {
		widths = append(widths, 1+rng.IntN(3))
		b.Operator(strconv.Itoa(to), widths[to])
		for range min(to, 1+rng.IntN(2)) {
			from := rng.IntN(to)
			exchange := []failover.Exchange{
				failover.Pipelined, failover.Pipelined, failover.Pipelined, failover.Blocking, failover.Blocking,
				failover.Blocking, failover.HybridFull, failover.HybridSelective, failover.Approximate,
			}[rng.IntN(9)]
			edge := b.Connect(strconv.Itoa(from), strconv.Itoa(to), failover.Pattern(rng.IntN(3)/2), exchange)
			if exchange == failover.Pipelined {
				s.pipelined = append(s.pipelined, edge)
				continue
			}
			for producer := range widths[from] {
				s.stored = append(s.stored, failover.Partition{Edge: edge, Producer: producer})
			}
		}
	}
	var err error
	s.graph, err = b.Build()
	require.NoError(t, err)
	tasks := s.graph.NumTasks()
	s.output, s.attempt, s.read = make([]uint64, tasks), make([]int, tasks), make([][]message, tasks)
	return s
}

func (s *simulation) run(faults int) {
	poolConfig := pool.DefaultConfig()
	poolConfig.Memory, poolConfig.SegmentSize = 128*64, 64
	budget, err := pool.NewGlobal(poolConfig)
	require.NoError(s.t, err)
	s.buffers, err = budget.NewLocal(pool.LocalConfig{Required: 128, Max: 128})
	require.NoError(s.t, err)

	config := supervisor.DefaultConfig()
	config.Strategy = restart.FixedDelay{Attempts: restart.Unlimited, Delay: time.Duration(s.seed%4) * 5 * ms}
	config.BudgetPerRegion = s.seed%3 == 0
	if s.seed%7 == 0 {
		config.Planner = failover.Full{}
	}
	config.OnEvent = func(e supervisor.Event) {
		switch e := e.(type) {
		case supervisor.PartitionLost:
			s.losses++
		case supervisor.Failed:
			s.check(!errors.As(e.Err, new(brokenChannel)), "a symptom was reported as a cause")
		}
	}
	s.faults = faults
	s.job, err = supervisor.New(s.graph, s.setUp, config)
	require.NoError(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), 10*sec)
	defer cancel()
	require.NoError(s.t, s.job.Run(ctx), "seed %d", s.seed)

	require.Empty(s.t, s.active, "seed %d: not torn down", s.seed)
	require.Zero(s.t, budget.Stats().InUse, "seed %d: buffers left", s.seed)
	s.buffers.Close()
	require.NoError(s.t, budget.Close())
	for _, messages := range s.read {
		for _, m := range messages {
			s.check(m.attempt == s.attempt[m.from], "a result rests on an attempt that was given up")
		}
	}
}

func (s *simulation) check(ok bool, otherwise string) {
	if !ok {
		s.t.Errorf("seed %d: %s", s.seed, otherwise)
	}
}

// dawdle ignores cancellation, so that attempts take a while to stop.
func (s *simulation) dawdle() {
	s.mu.Lock()
	d := time.Duration(s.rng.IntN(4)*s.rng.IntN(4)) * 2 * ms
	s.mu.Unlock()
	time.Sleep(d)
}

// fault now and then returns an error, panics, loses a partition or fails the job.
func (s *simulation) fault() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults == 0 || s.rng.IntN(12) > 0 {
		return nil
	}
	s.faults--
	switch kind := s.rng.IntN(16); {
	case kind < 5:
		return errBoom
	case kind < 6:
		panic("bang")
	case kind < 7:
		s.job.Fail(errOther)
	case len(s.stored) > 0:
		p := s.stored[s.rng.IntN(len(s.stored))]
		if _, written := s.store[p]; written {
			delete(s.store, p)
			s.gone[p] = true
			if kind%2 == 0 {
				s.check(s.job.Lose(p) == nil, "Lose failed")
			}
		}
	}
	return nil
}

// pipeEnd has a channel for each task at the far end, which carries one buffer.
type pipeEnd struct {
	channels []chan buffer.Buffer
	closed   bool
}

type pipeWriter struct{ *pipeEnd }

func (w pipeWriter) Close() error {
	for _, c := range w.channels {
		if !w.closed {
			close(c)
		}
	}
	w.closed = true
	return nil
}

type pipeReader struct{ *pipeEnd }

func (r pipeReader) Close() error {
	for _, c := range r.channels {
		if len(c) > 0 {
			(<-c).Release()
		}
	}
	return nil
}

func connectPipes(producers, consumers int) (writers []pipeWriter, readers []pipeReader, _ error) {
	for range consumers {
		readers = append(readers, pipeReader{&pipeEnd{}})
	}
	for range producers {
		w := pipeWriter{&pipeEnd{}}
		for _, r := range readers {
			c := make(chan buffer.Buffer, 1)
			w.channels, r.channels = append(w.channels, c), append(r.channels, c)
		}
		writers = append(writers, w)
	}
	return writers, readers, nil
}

type pipes struct {
	writers map[int]pipeWriter
	readers map[int]pipeReader
}

func (s *simulation) setUp(_ context.Context, region *supervisor.RegionAttempt) (supervisor.Tasks, error) {
	s.begin(region.Region)
	region.Defer(func() error {
		s.dawdle()
		s.mu.Lock()
		delete(s.active, region.Region)
		s.mu.Unlock()
		return s.fault()
	})
	edges := map[failover.Edge]pipes{}
	for _, edge := range s.pipelined {
		writers, readers, err := supervisor.Wire(region, edge, connectPipes)
		if err != nil {
			return nil, err
		}
		edges[edge] = pipes{writers, readers}
	}
	s.dawdle()
	tasks := supervisor.Tasks{}
	for t := range s.graph.Tasks(region.Region) {
		operator, _ := s.graph.Locate(t)
		tasks[operator] = func(ctx context.Context, a supervisor.Attempt) error { return s.task(ctx, a, edges) }
	}
	return tasks, s.fault()
}

// begin discards what the region's earlier attempts stored.
func (s *simulation) begin(r failover.Region) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.check(!s.active[r], "a region runs twice at once")
	s.active[r] = true
	for _, p := range s.stored {
		if producer, _ := s.graph.Producer(p); s.graph.RegionOf(producer) == r {
			delete(s.store, p)
			delete(s.gone, p)
		}
	}
}

func (s *simulation) task(ctx context.Context, a supervisor.Attempt, edges map[failover.Edge]pipes) error {
	self, _ := s.graph.Task(a.Operator, a.Index)
	s.mu.Lock()
	s.check(!s.running[self], "a task runs twice at once")
	s.running[self], s.attempt[self] = true, a.Number
	s.mu.Unlock()
	defer func() {
		for link := range s.graph.Outputs(self) {
			if link.Exchange == failover.Pipelined {
				edges[link.Edge].writers[a.Index].Close()
			}
		}
		s.dawdle() // the neighbours see a broken channel before this task has returned
		s.mu.Lock()
		s.running[self] = false
		s.mu.Unlock()
	}()

	if err := s.fault(); err != nil {
		return err
	}
	if err := a.AwaitInputs(ctx); err != nil {
		return err
	}
	result := message{uint64(self), self, a.Number}
	var read []message
	for link := range s.graph.Inputs(self) {
		for i := range link.Producers.Len {
			var m message
			var err error
			if link.Exchange == failover.Pipelined {
				m, err = receive(ctx, edges[link.Edge].readers[a.Index].channels[i])
			} else {
				m, err = s.load(ctx, link, i)
			}
			if err != nil {
				return err
			}
			result.hash, read = result.hash*1_000_003+m.hash+1, append(read, m)
		}
	}
	s.dawdle()
	if err := s.fault(); err != nil {
		return err
	}
	for link := range s.graph.Outputs(self) {
		if link.Exchange != failover.Pipelined {
			s.mu.Lock()
			s.store[failover.Partition{Edge: link.Edge, Producer: a.Index}] = result
			s.mu.Unlock()
			continue
		}
		for _, c := range edges[link.Edge].writers[a.Index].channels {
			if err := s.send(c, result); err != nil {
				return err
			}
		}
	}
	s.output[self], s.read[self] = result.hash, read
	return s.fault()
}

func (s *simulation) send(c chan<- buffer.Buffer, m message) error {
	b, err := s.buffers.TryGet()
	if err != nil {
		return restart.Permanent(err)
	}
	b.SetLen(24)
	for i, word := range []uint64{m.hash, uint64(m.from), uint64(m.attempt)} {
		binary.LittleEndian.PutUint64(b.Bytes()[8*i:], word)
	}
	c <- b
	return nil
}

func receive(ctx context.Context, c <-chan buffer.Buffer) (message, error) {
	select {
	case b, ok := <-c:
		if !ok {
			return message{}, brokenChannel{}
		}
		defer b.Release()
		word := func(i int) uint64 { return binary.LittleEndian.Uint64(b.Bytes()[8*i:]) }
		return message{word(0), failover.Task(word(1)), int(word(2))}, nil
	case <-ctx.Done():
		return message{}, context.Cause(ctx)
	}
}

func (s *simulation) load(ctx context.Context, link failover.Link, i int) (message, error) {
	p := failover.Partition{Edge: link.Edge, Producer: link.Producers.Index + i}
	for {
		s.mu.Lock()
		m, written := s.store[p]
		gone := s.gone[p]
		s.mu.Unlock()
		if gone {
			return m, &supervisor.LostError{Partition: p}
		} else if written {
			return m, nil
		}
		s.check(link.Exchange != failover.Blocking, "a task started before its blocking input was complete")
		if err := work(10*ms, nil)(ctx); err != nil {
			return m, err
		}
	}
}
