package exchange

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
	"github.com/headrace/headrace/internal/stopwatch"
	"github.com/headrace/headrace/pool"
)

// A Gate reads records from a fixed list of channels, numbered from 0. It serves
// those that have data in turn, each for at most one segment.
type Gate struct {
	// The owner's goroutine reads a record of the current turn without any lock. All
	// else, from any goroutine, holds mu, which is never held across a wait or a
	// handler.

	// These belong to the owner's goroutine.
	data      []byte // what the current input had left when its turn began
	pos       int
	stop      int // the turn ends with the first record to start at or after this
	records   int64
	source    int
	assembled *[]byte // the last record, if it spanned segments
	// attention takes the owner off the path without a lock, between two records.
	attention atomic.Uint32

	config      Config
	segmentSize int
	inputs      []input
	credits     *channel.Credits // nil without remote channels
	ready       fifo.Roster[*input]
	urgent      fifo.Roster[*input]
	wake        chan struct{}
	idle        stopwatch.Stopwatch

	mu        sync.Mutex
	err       error  // io.EOF, or why nothing more can be read
	current   *input // whose turn it is, or nil
	again     *input // whose turn it was, if no other was ready then
	open      int    // inputs that have not ended
	begun     bool
	isIdle    bool
	handlers  Handlers
	aligner   aligner
	debloater *debloater // nil if debloating is off
	stats     GateStats
	bytes     int64 // read in the turns that have ended
	failure   error // the first cause given to Fail, even after the end
}

// An input is a gate's end of one channel.
type input struct {
	gate              *Gate
	index             int
	queue             *channel.Queue
	turn, urgentTurn  fifo.Turn[*input]
	piece             channel.Piece // Data is what has not been read
	restored          bool          // piece is from a snapshot, not from the queue
	progress          channel.Progress
	partial           *[]byte // the start of a record that spans segments, or nil
	partialFlags      channel.Flags
	scratch           scratch
	lastBarrier       uint64
	held, ended, taps bool // held by an alignment; at its end; copied into a snapshot
}

func (in *input) Ready() {
	if in.gate.ready.Push(&in.turn) {
		signal.Nudge(in.gate.wake)
	}
}

func (in *input) Urgent() {
	in.gate.urgent.Push(&in.urgentTurn)
	in.gate.alarm()
}

func (g *Gate) alarm() {
	g.attention.Store(1)
	signal.Nudge(g.wake)
}

// NewGate returns a gate that reads the given channels, which may be local and
// remote ones, of any number of edges. Only remote channels take buffers from
// the budget. For an edge in one process, use [Connect].
func NewGate(budget *pool.Global, channels []*Channel, config Config) (gate *Gate, err error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	if len(channels) == 0 {
		return nil, errors.New("a gate needs at least one channel")
	}
	g := &Gate{
		config: config, segmentSize: budget.SegmentSize(), open: len(channels),
		inputs: make([]input, 0, len(channels)), wake: make(chan struct{}, 1),
	}
	defer func() {
		if err != nil {
			for i := range g.inputs {
				g.inputs[i].queue.Unclaim()
			}
		}
	}()
	limit, remote := channel.Unlimited(g.segmentSize), 0
	if config.Debloat.Enabled {
		if g.debloater, err = newDebloater(g, len(channels)); err != nil {
			return nil, err
		}
		limit = channelLimit(g.debloater.limit, 1/float64(len(channels)), g.segmentSize)
	}
	for i, c := range channels {
		q := (*channel.Queue)(c)
		if q == nil {
			return nil, fmt.Errorf("channel %d is nil", i)
		}
		if q.SegmentSize != g.segmentSize {
			return nil, fmt.Errorf("channel %d has segments of %d bytes, and the budget of %d", i, q.SegmentSize, g.segmentSize)
		}
		if err := q.Claim(); err != nil {
			return nil, fmt.Errorf("channel %d: %w", i, err)
		}
		g.inputs = append(g.inputs, input{gate: g, index: i, queue: q, progress: channel.Progress{Limit: limit}})
		if q.Inlet != nil {
			remote++
		}
	}
	if remote > 0 {
		share, err := config.gateShare(remote)
		if err != nil {
			return nil, err
		}
		if g.credits, err = channel.NewCredits(budget, share, remote); err != nil {
			return nil, err
		}
	}
	for i := range g.inputs {
		in := &g.inputs[i]
		in.turn.Member, in.urgentTurn.Member = in, in
		if in.queue.Inlet != nil {
			g.credits.Add(in.queue.Inlet, limit)
		} else {
			in.queue.Report(in.progress, 0)
		}
		in.queue.Attach(in)
	}
	return g, nil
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
	signal.Nudge(g.wake) // Await can outlast the streams
}

// shutDown gives back all that the gate holds. It leaves the owner's fields
// alone, as it can run on any goroutine.
func (g *Gate) shutDown(cause error) {
	if g.err != nil {
		return
	}
	g.err = cause
	if g.current != nil {
		g.current.piece.Orphan() // the owner may still be reading it
	}
	var gone error
	if cause != io.EOF { //nolint:errorlint // a failure may wrap anything
		gone = &PeerError{"reader", cause}
	}
	for i := range g.inputs {
		in := &g.inputs[i]
		if !in.ended {
			in.queue.Terminate(gone)
		}
		in.piece.Release()
		in.piece, in.partial = channel.Piece{}, nil
	}
	if g.credits != nil {
		g.credits.Close()
	}
	if g.debloater != nil {
		g.debloater.stop()
	}
	g.aligner.close(gone)
	g.idle.Stop()
	g.alarm()
}

// GateStats is a snapshot of a gate.
type GateStats struct {
	// Records and Bytes count what was read. They lag by up to a segment, and catch
	// up when a range over Records ends, or a read finds the gate closed or failed.
	// Bytes includes events and 4 bytes of framing per record.
	Records, Bytes int64
	// QueuedBuffers and QueuedBytes are written and not yet read, at both ends.
	// Restored data is in no buffer, and counts only as bytes.
	QueuedBuffers int
	QueuedBytes   int64
	// Pool holds the buffers of the remote channels.
	Pool pool.LocalStats
	// Idle is time spent with nothing to read.
	Idle time.Duration
	// Alignment is time spent between the first and the last barrier of checkpoints.
	Alignment time.Duration

	// BufferSize is the debloated buffer size, or else the segment size.
	BufferSize int
	// The rest is 0 unless debloating is on. ByteLimit is 0 too if the policy
	// limits only the buffer size.
	ByteLimit     int64
	Throughput    int64         // bytes per second while not idle
	TimeToConsume time.Duration // QueuedBytes at that throughput
}

// Stats returns a snapshot.
func (g *Gate) Stats() GateStats {
	depth := g.depth()
	g.mu.Lock()
	stats := g.stats
	stats.QueuedBuffers, stats.QueuedBytes, stats.BufferSize = depth.Buffers, depth.Bytes, g.segmentSize
	for i := range g.inputs {
		if in := &g.inputs[i]; in.restored {
			stats.QueuedBytes += int64(len(in.piece.Data))
		}
	}
	if g.debloater != nil {
		g.debloater.describe(&stats)
	}
	g.mu.Unlock()
	stats.Idle, stats.Alignment = g.idle.Elapsed(), g.aligner.elapsed.Elapsed()
	if g.credits != nil {
		stats.Pool = g.credits.Stats()
	}
	return stats
}

// tally brings the stats up to date. Only the owner can, as it counts without mu.
func (g *Gate) tally() {
	g.stats.Records, g.stats.Bytes = g.records, g.bytes+int64(g.pos)
}

func (g *Gate) lockAndTally() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tally()
}

func (g *Gate) depth() (total channel.Depth) {
	for i := range g.inputs {
		depth := g.inputs[i].queue.Depth()
		total.Buffers += depth.Buffers
		total.Bytes += depth.Bytes
	}
	return total
}
