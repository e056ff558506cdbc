package exchange_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

const (
	pacedSegment = 32 << 10
	pacedPeriod  = 200 * time.Millisecond
	pacedFraming = 4
	pacedFlood   = math.MaxFloat64
)

// A pacedStyle is the way in which a task meets back-pressure.
type pacedStyle string

const (
	pacedWrite     pacedStyle = "Write"
	pacedAvailable pacedStyle = "Available"
	pacedTryWrite  pacedStyle = "TryWrite"
)

var pacedStyles = []pacedStyle{pacedWrite, pacedAvailable, pacedTryWrite}

// A pacedSpec describes sources that deal records to sinks of a set speed, in
// virtual time. Zero fields take the values of the barrier benchmark.
type pacedSpec struct {
	sources, sinks int
	relays         int // stages between the two, each as wide as the sinks
	record         int
	varied         bool // sizes range from 16 B to twice record
	keyed          bool // targets are random, not in turn
	rate           float64
	target         time.Duration
	roundTrip      time.Duration // of a remote link
	style          pacedStyle
	off, classic   bool
	supply         func(source int) float64 // bytes per second at the start; a flood if nil
	tune           func(*exchangetest.Setup)
}

func (s pacedSpec) withDefaults() pacedSpec {
	s.sources, s.sinks, s.record = cmp.Or(s.sources, 4), cmp.Or(s.sinks, 4), cmp.Or(s.record, 256)
	s.rate, s.target, s.style = cmp.Or(s.rate, 200e3), cmp.Or(s.target, time.Second), cmp.Or(s.style, pacedAvailable)
	return s
}

func (s pacedSpec) String() string {
	s = s.withDefaults()
	name := fmt.Sprintf("%dx%d,%dB,%gKBps,%v,%s", s.sources, s.sinks, s.record, s.rate/1e3, s.target, s.style)
	for _, extra := range []struct {
		set  bool
		text string
	}{
		{s.relays > 0, fmt.Sprint("relays=", s.relays)},
		{s.roundTrip > 0, fmt.Sprint("rtt=", s.roundTrip)},
		{s.varied, "varied"}, {s.keyed, "keyed"}, {s.off, "off"}, {s.classic, "classic"}, {s.tune != nil, "tuned"},
	} {
		if extra.set {
			name += "," + extra.text
		}
	}
	return name
}

func (s pacedSpec) undebloated() pacedSpec {
	s.off = true
	return s
}

func (s pacedSpec) setup(producers int) exchangetest.Setup {
	setup := exchangetest.NewSetup(producers, s.sinks)
	setup.SegmentSize, setup.Segments = pacedSegment, 1<<15
	setup.Debloat.Enabled, setup.Debloat.Target = !s.off, s.target
	if s.classic {
		setup.Debloat.Policy = debloat.Classic{}
	}
	if s.tune != nil {
		s.tune(&setup)
	}
	return setup
}

// eachPaced runs test for every spec, local and remote, each in a bubble of its own.
func eachPaced(t *testing.T, specs []pacedSpec, test func(*testing.T, exchangetest.Transport, pacedSpec)) {
	t.Parallel()
	for _, spec := range specs {
		t.Run(spec.String(), func(t *testing.T) {
			t.Parallel()
			exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) {
				test(t, tr, spec.withDefaults())
			})
		})
	}
}

// A pacedJob is a running pacedSpec. The test's goroutine is its coordinator.
type pacedJob struct {
	pacedSpec
	t      *testing.T
	edges  []*exchangetest.Edge
	start  time.Time
	stop   func()
	inbox  []chan func(*pacedSource) error
	passed chan struct{} // a sink has had its barrier
	lastID uint64

	mu       sync.Mutex
	sinkRate float64
	changed  chan struct{} // closed when that is
	seen     pacedReading
	inFlight atomic.Int64
}

// A pacedReading is what the sinks saw over some time.
type pacedReading struct {
	bytes  []float64       // by source
	oldest []time.Duration // by source: from the start of a write to its read
	peak   int64           // bytes in flight
}

func (r pacedReading) total() (bytes float64) {
	for _, b := range r.bytes {
		bytes += b
	}
	return bytes
}

func startPaced(t *testing.T, tr exchangetest.Transport, spec pacedSpec) *pacedJob {
	j := &pacedJob{pacedSpec: spec.withDefaults(), t: t, start: time.Now()}
	j.sinkRate, j.changed, j.passed = j.rate, make(chan struct{}), make(chan struct{}, j.sinks)
	j.read()
	if tr.IsRemote() && j.roundTrip > 0 {
		tr.Pair = exchangetest.Path{RoundTrip: j.roundTrip}.Pair
	}
	j.edges = append(j.edges, tr.Connect(t, j.setup(j.sources)))
	for range j.relays {
		j.edges = append(j.edges, tr.Connect(t, j.setup(j.sinks)))
	}

	ctx, cancel := context.WithCancel(t.Context())
	var tasks sync.WaitGroup
	j.stop = func() { cancel(); tasks.Wait() }
	t.Cleanup(j.stop)
	run := func(task func() error) { tasks.Go(func() { assert.ErrorIs(t, task(), context.Canceled) }) }
	for i, w := range j.edges[0].Writers {
		s := &pacedSource{pacedOutput: j.output(w, i), index: i, supply: pacedFlood, inbox: make(chan func(*pacedSource) error, 4)}
		if j.supply != nil {
			s.supply = j.supply(i)
		}
		j.inbox = append(j.inbox, s.inbox)
		run(func() error { return s.run(ctx) })
	}
	for stage, e := range j.edges {
		for i, g := range e.Gates {
			if stage < j.relays {
				run(func() error { return j.relay(ctx, g, j.output(j.edges[stage+1].Writers[i], i)) })
			} else {
				run(func() error { return j.sink(ctx, g) })
			}
		}
	}
	return j
}

type pacedOutput struct {
	*exchange.Writer
	job    *pacedJob
	random *rand.Rand
	next   int
}

func (j *pacedJob) output(w *exchange.Writer, index int) *pacedOutput {
	return &pacedOutput{Writer: w, job: j, random: rand.New(rand.NewPCG(7, uint64(index))), next: index % j.sinks}
}

// send writes a record in the job's style. Wait returns when ready is, or sooner.
func (o *pacedOutput) send(ctx context.Context, record []byte, wait func(ready <-chan struct{}) error) error {
	if o.next = (o.next + 1) % o.Targets(); o.job.keyed {
		o.next = o.random.IntN(o.Targets())
	}
	if o.job.style != pacedTryWrite {
		return o.Write(ctx, o.next, record)
	}
	for {
		if err := o.TryWrite(o.next, record); !errors.Is(err, exchange.ErrWouldBlock) {
			return err
		}
		if err := wait(o.Available()); err != nil {
			return err
		}
	}
}

type pacedSource struct {
	*pacedOutput
	index  int
	supply float64
	due    time.Time // of the next record
	inbox  chan func(*pacedSource) error
}

func (s *pacedSource) run(ctx context.Context) error {
	j := s.job
	wait := func(ready <-chan struct{}) error {
		select {
		case <-ready:
			return nil
		case order := <-s.inbox:
			return order(s)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	space := make([]byte, 2*j.record)
	for ctx.Err() == nil {
		var err error
		switch {
		case len(s.inbox) > 0 || s.supply == 0:
			err = wait(nil)
		case s.supply != pacedFlood && time.Now().Before(s.due):
			ready := make(chan struct{})
			timer := time.AfterFunc(time.Until(s.due), func() { close(ready) })
			err = wait(ready)
			timer.Stop()
		case j.style == pacedAvailable && !s.IsAvailable():
			err = wait(s.Available())
		default:
			record := space[:j.record]
			if j.varied {
				record = space[:16+s.random.IntN(2*j.record-32)]
			}
			binary.LittleEndian.PutUint64(record, uint64(time.Since(j.start)))
			binary.LittleEndian.PutUint32(record[8:], uint32(s.index))
			err = s.send(ctx, record, wait)
			j.inFlight.Add(int64(len(record)))
			s.due = time.Now().Add(pacedTime(float64(len(record)), s.supply))
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func pacedTime(bytes, rate float64) time.Duration {
	return time.Duration(bytes / rate * float64(time.Second))
}

func (j *pacedJob) relay(ctx context.Context, g *exchange.Gate, out *pacedOutput) error {
	g.Handle(exchange.Handlers{Barrier: func(b exchange.Barrier, _ *exchange.Snapshot) error {
		_, err := out.Barrier(b)
		return err
	}})
	wait := func(ready <-chan struct{}) error {
		select {
		case <-ready:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for {
		if j.style == pacedAvailable {
			if err := g.Await(ctx, out.Available()); err != nil {
				return err
			}
		}
		record, err := g.Read(ctx)
		if err == nil {
			err = out.send(ctx, record, wait)
		}
		if err != nil {
			return err
		}
	}
}

// sink never catches up on time that it spent waiting, so every stall costs throughput.
func (j *pacedJob) sink(ctx context.Context, g *exchange.Gate) error {
	var owed time.Duration
	timer := time.NewTimer(0)
	var saving sync.WaitGroup
	defer saving.Wait()
	g.Handle(exchange.Handlers{Barrier: func(_ exchange.Barrier, snapshot *exchange.Snapshot) error {
		saving.Go(func() {
			select {
			case <-snapshot.Done():
				j.passed <- struct{}{}
			case <-ctx.Done():
			}
		})
		return nil
	}})
	for {
		record, err := g.Read(ctx)
		if err != nil {
			return err
		}
		age := time.Since(j.start) - time.Duration(binary.LittleEndian.Uint64(record))
		source := binary.LittleEndian.Uint32(record[8:])
		j.mu.Lock()
		j.seen.peak = max(j.seen.peak, j.inFlight.Add(-int64(len(record)))+int64(len(record)))
		j.seen.bytes[source] += float64(len(record))
		j.seen.oldest[source] = max(j.seen.oldest[source], age)
		owed += pacedTime(float64(len(record)), j.sinkRate)
		unpaid := owed.Seconds() * j.sinkRate
		j.mu.Unlock()
		if owed >= j.target/200 {
			j.work(unpaid, timer)
			owed = 0
		}
	}
}

// work takes the time that bytes need, at a rate that may change meanwhile.
func (j *pacedJob) work(bytes float64, timer *time.Timer) {
	for {
		j.mu.Lock()
		rate, changed, start := j.sinkRate, j.changed, time.Now()
		j.mu.Unlock()
		timer.Reset(pacedTime(bytes, rate))
		select {
		case <-timer.C:
			return
		case <-changed:
			bytes -= rate * time.Since(start).Seconds()
		}
	}
}

// setRate sets the bytes of payload that each sink takes in a second.
func (j *pacedJob) setRate(rate float64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	close(j.changed)
	j.sinkRate, j.changed = rate, make(chan struct{})
}

func (j *pacedJob) setSupply(source int, rate float64) {
	j.inbox[source] <- func(s *pacedSource) error { s.supply, s.due = rate, time.Time{}; return nil }
}

func (j *pacedJob) setAllSupplies(rate float64) {
	for source := range j.sources {
		j.setSupply(source, rate)
	}
}

// read returns what the sinks have seen since the last call.
func (j *pacedJob) read() pacedReading {
	j.mu.Lock()
	defer j.mu.Unlock()
	seen := j.seen
	j.seen = pacedReading{bytes: make([]float64, j.sources), oldest: make([]time.Duration, j.sources)}
	return seen
}

func (j *pacedJob) watch(d time.Duration) pacedReading {
	j.read()
	time.Sleep(d)
	synctest.Wait()
	return j.read()
}

// checkpoint returns the time that barriers take from the sources to all sinks.
func (j *pacedJob) checkpoint(mode exchange.Mode) time.Duration {
	j.lastID++
	barrier, start := exchange.Barrier{ID: j.lastID, Mode: mode}, time.Now()
	for _, inbox := range j.inbox {
		inbox <- func(s *pacedSource) error {
			_, err := s.Barrier(barrier)
			return err
		}
	}
	timeout := time.After(5 * time.Minute)
	for range j.sinks {
		select {
		case <-j.passed:
		case <-timeout:
			j.t.Fatal("the checkpoint hangs")
		}
	}
	return time.Since(start)
}

// checkpoints takes n aligned ones, at most one a second, and returns their times in order of length.
func (j *pacedJob) checkpoints(n int) (times []time.Duration) {
	for range n {
		took := j.checkpoint(exchange.Aligned)
		times = append(times, took)
		time.Sleep(min(time.Second, 3*j.target) - took)
	}
	slices.Sort(times)
	return times
}

// inTargets returns the time that the sinks need for so many bytes, as a multiple of the target.
func (j *pacedJob) inTargets(bytes int64) float64 {
	return float64(bytes) / float64(j.sinks) / j.sinkRate / j.target.Seconds()
}

func (j *pacedJob) lastGate() *exchange.Gate { return j.edges[j.relays].Gates[0] }
