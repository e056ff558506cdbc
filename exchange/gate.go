package exchange

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/headrace/headrace/internal/align"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/internal/stopwatch"
	"github.com/headrace/headrace/pool"
)

// A Gate reads records from a fixed list of channels, numbered from 0. It serves
// those that have data in turn, each for at most one segment.
type Gate struct {
	// The owner's goroutine takes no lock of the gate's, but to end it or to begin a
	// checkpoint. Other goroutines reach it through attention and wake.

	turn
	// attention takes the owner off the fast path, between two records.
	attention atomic.Uint32
	busy      bool // a call is under way that is not done in a few instructions
	loop
	handlers Handlers
	ends     fifo.Ring[int] // channels whose End handler is due
	phase    phase
	ended    error // the owner's copy of err

	segmentSize int
	inputs      []input
	rota        rota
	assembler   assembler
	barriers    gateBarriers
	debloater   *debloater       // nil if debloating is off
	credits     *channel.Credits // nil without remote channels
	account     channel.Account
	wake        chan struct{}
	idle        stopwatch.Stopwatch

	interrupted atomic.Bool // the Interrupt handler is due

	mu      sync.Mutex
	err     error // io.EOF, or why nothing more can be read
	failure error // the first cause given to Fail, even after the end
}

// A phase is how far a gate has come from its creation.
type phase uint8

const (
	fresh   phase = iota
	started       // its writers have been told not to wait for a restore
	begun         // it can no longer be restored
)

// An input is a gate's end of one channel.
type input struct {
	gate       *Gate
	index      int
	queue      *channel.Queue
	urgentTurn fifo.Turn[*input]

	restored []byte        // from a snapshot, and not yet read
	charged  int           // for the restored data
	piece    channel.Piece // what has been taken and not yet read
	listed   bool
	assembly
}

func (in *input) Ready() {
	if in.gate.rota.ring(in.index) {
		signal.Nudge(in.gate.wake)
	}
}

func (in *input) Urgent() {
	in.gate.rota.urgent.Push(&in.urgentTurn)
	in.gate.alarm()
}

func (g *Gate) alarm() {
	g.attention.Store(1)
	signal.Nudge(g.wake)
}

// NewGate returns a gate that reads the given channels, which may be local and
// remote ones, of any number of edges. Only remote channels take buffers from
// the budget. For an edge in one process, use [Connect].
func NewGate(budget *pool.Global, channels []*Channel, config Config) (*Gate, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	if len(channels) == 0 {
		return nil, errors.New("a gate needs at least one channel")
	}
	g := &Gate{segmentSize: budget.SegmentSize(), inputs: make([]input, len(channels)), wake: make(chan struct{}, 1)}
	g.account.Budget, g.assembler.maxRecord = budget, config.MaxRecordSize
	g.barriers.Aligner, g.barriers.maxSize = align.New(len(channels)), config.MaxSnapshotSize
	g.rota.init(len(channels))
	queues, err := claim(make([]*channel.Queue, 0, 4), channels, g.segmentSize)
	if err == nil {
		err = g.provide(queues, config)
	}
	if err != nil {
		for _, q := range queues {
			q.Unclaim()
		}
		return nil, err
	}
	for i, q := range queues {
		in := &g.inputs[i]
		in.gate, in.index, in.queue, in.urgentTurn.Member = g, i, q, in
		if g.debloater != nil || q.IsConstrained() || g.credits != nil {
			q.Update(func(p *channel.Progress) { p.Limit = g.limit(i) })
		}
	}
	for i, q := range queues {
		q.Attach(&g.inputs[i], true)
	}
	if g.credits != nil {
		g.credits.Start()
	}
	return g, nil
}

// claim appends the queues that it has claimed, even with an error.
func claim(queues []*channel.Queue, channels []*Channel, segmentSize int) ([]*channel.Queue, error) {
	for i, c := range channels {
		q := (*channel.Queue)(c)
		if q == nil {
			return queues, fmt.Errorf("channel %d is nil", i)
		}
		if q.SegmentSize() != segmentSize {
			return queues, fmt.Errorf("channel %d has segments of %d bytes, and the budget of %d", i, q.SegmentSize(), segmentSize)
		}
		if err := q.Claim(); err != nil {
			return queues, fmt.Errorf("channel %d: %w", i, err)
		}
		queues = append(queues, q)
	}
	return queues, nil
}

// provide makes the parts that a gate can be refused.
func (g *Gate) provide(queues []*channel.Queue, config Config) (err error) {
	if config.Debloat.Enabled {
		if g.debloater, err = newDebloater(g, config.Debloat); err != nil {
			return err
		}
	}
	inlets := channel.Inlets(queues)
	if len(inlets) == 0 {
		return nil
	}
	share, err := config.gateShare(len(inlets))
	if err == nil {
		g.credits, err = channel.NewCredits(&g.account, share, inlets, config.GrowBuffers)
	}
	return err
}

// Close is Fail with [ErrClosed]. Writers whose streams were read to the end do
// not notice. It returns nil.
func (g *Gate) Close() error {
	g.Fail(ErrClosed)
	return nil
}

// Fail drops what has not been read, wakes a blocked read, and makes the writers
// fail with a [*PeerError] that wraps cause. Only the first call counts.
func (g *Gate) Fail(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure == nil {
		g.failure = failureCause(cause)
	}
	g.shutDown(g.failure)
}

// end is how the owner ends the gate.
func (g *Gate) end(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shutDown(cause)
}

// shutDown gives back all that the gate holds. It leaves the owner's fields
// alone, as it can run on any goroutine. The queues orphan what has been lent.
func (g *Gate) shutDown(cause error) {
	first := g.err == nil
	if first {
		g.err = cause
	}
	g.alarm() // even after the end: Await can outlast the streams
	if !first {
		return
	}
	var gone error
	if cause != io.EOF { //nolint:errorlint // a failure may wrap anything
		gone = &PeerError{Side: "reader", Cause: cause}
		for i := range g.inputs {
			g.inputs[i].queue.Terminate(gone)
		}
	}
	if g.credits != nil {
		g.credits.Close()
	}
	if g.debloater != nil {
		g.debloater.timer.Stop()
	}
	g.barriers.close(gone)
	g.account.Close()
	g.idle.Close()
}

// Ended says how the gate's streams have ended: nil if they have not, io.EOF
// once a read has found their end, a [*PeerError] once it has found that a writer
// went away, and otherwise what was given to Fail, or [ErrClosed].
func (g *Gate) Ended() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.err
}
