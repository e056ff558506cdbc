package channel

import (
	"errors"
	"io"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/fifo"
)

// ErrOverrun reports a sender that sent, or gave back, what it had no credit for.
var ErrOverrun = errors.New("credit overrun")

// A Link is the connection's side of an inlet. Its methods must not block.
type Link interface {
	// Start is called once, when the inlet has a gate.
	Start()
	// News is called when Announce has something worth a message.
	News()
	// Closed is called once, when the queue has terminated.
	Closed()
}

// An Inlet is the receiving end of a remote channel. It turns buffers into
// credit, and credit back into queued segments.
//
// A received segment mirrors the sender's, so data that was flushed in pieces
// costs one credit. Each buffer that an inlet holds is empty (a credit,
// announced or not) or filled (queued or being read, and perhaps still open).
type Inlet struct {
	Queue *Queue
	link  Link
	tail  Tail

	credits *Credits
	index   int
	turn    fifo.Turn[*Inlet]

	// These are guarded by credits.mu.
	exclusive, floating []buffer.Buffer // empty
	unannounced         int
	filled              int
	arriving            int    // filled, and not yet taken off the backlog
	open                []byte // what the open segment has so far, or nil
	backlog             Depth  // at the sender
	peakBacklog         int    // since the sender last gave credit back
	most                int    // buffers that the window can use
	progress, told      Progress
	closed              bool
}

// NewInlet returns an inlet that does nothing until a gate adds it to its Credits.
func NewInlet(link Link, segmentSize int) *Inlet {
	in := &Inlet{link: link}
	in.turn.Member = in
	in.Queue = NewQueue(&Producer{Changed: in.close}, segmentSize, Unlimited(segmentSize), false)
	in.Queue.Inlet = in
	return in
}

// Add gives an inlet its first credit and starts it.
func (c *Credits) Add(in *Inlet, limit Limit) {
	c.mu.Lock()
	in.credits, in.index, in.most = c, len(c.inlets), c.share.Exclusive
	c.inlets = append(c.inlets, in)
	c.surplus -= c.share.Exclusive
	in.setLimit(limit)
	c.grantExclusive(in)
	c.mu.Unlock()
	in.link.Start()
}

// Exclusive returns the number of buffers that the inlet has to itself.
func (in *Inlet) Exclusive() int { return in.credits.share.Exclusive }

func (in *Inlet) empty() int { return len(in.exclusive) + len(in.floating) }
func (in *Inlet) held() int  { return in.empty() + in.filled }

// lacks reports whether the sender has data that no credit covers.
//
// Without exclusive buffers, credit goes only to data that is sure to be read:
// a channel that an alignment holds back could keep the one buffer that its
// neighbours need to reach their barriers.
func (in *Inlet) lacks() bool {
	return !in.closed && in.empty()+in.arriving < in.backlog.Buffers && in.held() < in.most &&
		(in.Exclusive() > 0 || !in.Queue.mayPause())
}

// couldUse reports whether credit ahead of the backlog would save the sender a
// round trip. A sender gives back what it does not use.
func (in *Inlet) couldUse() bool {
	return !in.closed && in.Exclusive() > 0 && in.held() < min(in.most, in.Exclusive()+2*in.peakBacklog)
}

// review asks for a message once half the buffers wait to be announced, or the
// window has moved by a grain. Fewer, larger grants save system calls.
func (in *Inlet) review() {
	limit := in.progress.Limit
	if in.unannounced > 0 && (2*in.unannounced >= in.held() || in.ranDry()) ||
		limit != in.told.Limit || in.progress.Consumed-in.told.Consumed > limit.Window/Grains {
		in.link.News()
	}
}

// ranDry reports whether the reader has emptied every buffer while the sender has
// more. Credit that waited for company now would lose a whole round trip.
func (in *Inlet) ranDry() bool {
	return in.backlog.Buffers > 0 && (in.filled == 0 || in.filled == 1 && in.open != nil)
}

// Announce returns the new credits and the reader's progress, and whether any of that is news.
func (in *Inlet) Announce() (credits int, progress Progress, news bool) {
	in.credits.mu.Lock()
	defer in.credits.mu.Unlock()
	credits, news = in.unannounced, in.unannounced > 0 || in.progress != in.told
	in.unannounced, in.told = 0, in.progress
	return credits, in.progress, news
}

// A Delivery is a place in a segment for bytes that are about to arrive. If they
// begin the segment it owns the buffer, which Deliver or Release takes.
type Delivery struct {
	Piece
	end   int
	valid bool
}

// Expect finds the place for length bytes, and spends a credit if they begin a
// segment. If the channel has closed, the delivery has no Data.
func (in *Inlet) Expect(length int, last bool) (Delivery, error) {
	in.credits.mu.Lock()
	defer in.credits.mu.Unlock()
	if in.closed {
		return Delivery{}, nil
	}
	first := in.open == nil
	if length > in.Queue.SegmentSize-len(in.open) || first && in.empty() == in.unannounced ||
		!last && in.Exclusive() == 0 {
		return Delivery{}, ErrOverrun
	}
	d := Delivery{Piece: Piece{Last: last}, end: len(in.open) + length, valid: true}
	if first {
		// A segment that stays open must not keep a floating buffer from its neighbours.
		d.Buffer = in.spend(last)
		in.open = d.Buffer.Bytes()
		in.filled++
		in.arriving++
	}
	d.Data, in.open = in.open[len(in.open):d.end], in.open[:d.end]
	if last {
		in.open = nil
	}
	return d, nil
}

func (in *Inlet) spend(preferFloating bool) buffer.Buffer {
	empties := &in.exclusive
	if len(in.exclusive) == 0 || preferFloating && len(in.floating) > 0 {
		empties = &in.floating
	}
	b := (*empties)[len(*empties)-1]
	*empties = (*empties)[:len(*empties)-1]
	return b
}

// giveBack releases an empty buffer.
func (in *Inlet) giveBack() {
	in.spend(true).Release()
	in.credits.surplus--
}

// Deliver queues the bytes that have arrived, and takes the backlog that the
// sender had after them. Deliveries keep their order.
func (in *Inlet) Deliver(d Delivery, backlog Depth) {
	if !d.valid {
		return
	}
	first := d.Buffer != buffer.Buffer{}
	if first {
		in.Queue.Open(d.Buffer, &in.tail)
	}
	in.tail.Publish(d.end, 0)
	in.setBacklog(backlog, first)
	if d.Last {
		in.Queue.Seal()
	} else {
		in.Queue.Flush()
	}
}

// SetBacklog takes the sender's word on what it has queued.
func (in *Inlet) SetBacklog(backlog Depth) { in.setBacklog(backlog, false) }

func (in *Inlet) setBacklog(backlog Depth, arrived bool) {
	in.credits.mu.Lock()
	defer in.credits.mu.Unlock()
	if arrived {
		in.arriving--
	}
	in.backlog, in.peakBacklog = backlog, max(in.peakBacklog, backlog.Buffers)
	if in.lacks() || in.couldUse() {
		in.credits.refill(in)
	}
}

// Yield takes back credit that the sender has no use for.
func (in *Inlet) Yield(credits uint32) error {
	in.credits.mu.Lock()
	defer in.credits.mu.Unlock()
	if in.closed {
		return nil
	}
	if int64(credits) > int64(in.empty()-in.unannounced) {
		return ErrOverrun
	}
	in.backlog.Buffers, in.peakBacklog = 0, 0
	for range credits {
		in.giveBack()
	}
	in.credits.refill(in)
	return nil
}

func (in *Inlet) announced() Depth {
	in.credits.mu.Lock()
	defer in.credits.mu.Unlock()
	return in.backlog
}

func (in *Inlet) report(progress Progress, segments int) {
	in.credits.mu.Lock()
	defer in.credits.mu.Unlock()
	if in.closed {
		return
	}
	in.filled -= segments
	in.credits.surplus -= segments
	in.progress.Consumed = progress.Consumed
	if progress.Limit != in.progress.Limit {
		in.setLimit(progress.Limit)
	}
	in.credits.refill(in)
}

func (in *Inlet) setLimit(limit Limit) {
	in.progress.Limit = limit
	share := in.credits.share
	in.setMost(max(share.Exclusive, limit.Segments(in.Queue.SegmentSize, share.Exclusive+share.Floating.Max)))
}

func (in *Inlet) setMost(most int) {
	in.credits.want(most - in.most)
	in.most = most
}

func (in *Inlet) resume() {
	in.credits.mu.Lock()
	defer in.credits.mu.Unlock()
	in.credits.refill(in)
}

// close gives back every buffer once the queue has terminated.
func (in *Inlet) close() {
	c := in.credits
	c.mu.Lock()
	defer c.mu.Unlock()
	in.closed, in.unannounced = true, 0
	for in.empty() > 0 {
		in.giveBack()
	}
	c.surplus -= in.filled - in.Exclusive()
	in.open = nil
	if in.Queue.Err() == io.EOF { //nolint:errorlint // a failure may wrap anything
		in.setMost(in.Exclusive())
		c.refill(in)
	}
	in.link.Closed()
}
