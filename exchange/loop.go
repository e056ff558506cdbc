package exchange

import (
	"context"
	"io"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
)

// This file is all that a gate does between two records that do not simply follow each other.

// A manner is how records are being read.
type manner uint8

const (
	whole manner = iota
	inPieces
	inLoop // whole, and only when the outputs have room
)

const sharedGate = "headrace: a Gate is being read by two goroutines, or by one of its handlers"

// enter begins a call that is not done in a few instructions. The caller defers leave.
func (g *Gate) enter() {
	if g.busy {
		panic(sharedGate)
	}
	g.busy, g.stop = true, 0
	if g.phase != begun {
		g.reach(begun)
	}
}

func (g *Gate) leave() { g.busy = false }

func (g *Gate) reach(phase phase) {
	if g.phase == fresh {
		for i := range g.inputs {
			g.inputs[i].queue.Update(func(p *channel.Progress) { p.Started = true })
		}
	}
	g.phase = max(g.phase, phase)
}

func (g *Gate) readSlow(ctx context.Context, how manner) (record []byte, more bool, err error) {
	g.enter()
	defer g.leave()
	g.endLoan()
	for {
		if err = g.attend(); err == nil {
			err = ended(ctx)
		}
		if err != nil {
			return nil, false, err
		}
		switch due := g.ends.Len() > 0 || g.pos < g.length; {
		case g.current != nil && g.pos >= g.length:
			if g.endTurn(); g.attention.Load() == 0 && g.barriers.notices.Len() == 0 {
				g.beginTurn() // spares a round of looking at everything
			}
		case due && how == inLoop && len(g.outputs) > 0 && !g.outputsHaveRoom(ctx):
		case g.ends.Len() > 0:
			err = signal.NotEOF(g.handlers.End(g.ends.Pop()))
		case due:
			if record, more, err = g.readFragment(g.current, how); record != nil {
				if g.current.partial == nil && !g.current.inPieces {
					g.stop = min(g.length, len(g.data))
				}
				return record, more, nil
			}
		case g.barriers.Open() == 0:
			g.end(io.EOF)
		case !g.beginTurn():
			err = g.sleep(ctx)
		}
		if err != nil {
			return nil, false, err
		}
	}
}

// sleep waits for data. The caller reports the end of ctx.
func (g *Gate) sleep(ctx context.Context) error {
	g.publishOutputs()
	if ctx == nil {
		g.setIdle(true)
		return ErrWouldBlock
	}
	if !signal.Poll(g.wake) {
		g.setIdle(true)
		_ = signal.Wait(ctx, g.wake)
	}
	return nil
}

// attend deals with all that comes before the next record, and leaves the last one lent.
func (g *Gate) attend() error {
	for {
		switch {
		case g.attention.Load() != 0 && (g.barriers.notices.Len() == 0 || g.Ended() != nil):
			g.attention.Store(0)
			g.look()
		case g.ended != nil && g.ended != io.EOF: //nolint:errorlint // a failure may wrap anything
			return g.ended
		case g.barriers.notices.Len() > 0:
			if err := g.notify(g.barriers.notices.Pop()); err != nil {
				return err
			}
		case g.interrupted.Load() && g.interrupted.Swap(false):
			if err := g.runInterrupt(); err != nil {
				return err
			}
		default:
			return g.ended
		}
	}
}

// look finds out why attention was asked for, and deals with one cause.
func (g *Gate) look() {
	g.mu.Lock()
	g.ended = g.err
	trigger, triggered := g.barriers.nextTrigger()
	g.mu.Unlock()
	if g.ended != nil && g.ended != io.EOF { //nolint:errorlint // a failure may wrap anything
		g.report()
		g.forget()
		return
	}
	if triggered {
		g.attention.Store(1) // for the others
		g.apply(g.barriers.Trigger(trigger), nil)
	} else if in, ok := g.rota.urgent.Pop(); ok {
		g.attention.Store(1)
		g.takeUrgent(in)
	} else {
		g.checkDeadline()
	}
	if g.debloater != nil && g.ended == nil {
		g.debloater.sampleIfDue()
	}
}

// forget lets go of the memory that a gate which has failed still points to.
func (g *Gate) forget() {
	g.current, g.data, g.pos, g.length = nil, nil, 0, 0
	for i := range g.inputs {
		in := &g.inputs[i]
		in.restored, in.piece, in.partial = nil, channel.Piece{}, nil
	}
}

func (g *Gate) takeUrgent(in *input) {
	if g.barriers.Ended(in.index) {
		return
	}
	var item channel.Item
	if in.queue.TakeUrgent(&item); item.Marker != nil || item.Err != nil {
		g.handle(in, &item)
		g.rota.urgent.Push(&in.urgentTurn) // more may follow
	}
	g.copyIfFinished(in)
}

// A loop is a range over Gate.Records.
type loop struct {
	outputs []*Writer
	first   int64       // the records that the gate had read before it
	unwatch func() bool // set once the end of its context raises the gate's attention
}

// readInLoop has a long loop told of the end of its context. To ask before each
// record would cost as much as the rest of a read.
func (g *Gate) readInLoop(ctx context.Context) ([]byte, error) {
	const long = 4096
	if g.unwatch == nil && g.records-g.first > long {
		g.unwatch = context.AfterFunc(ctx, g.alarm)
	}
	record, _, err := g.readSlow(ctx, inLoop)
	return record, err
}

func (l *loop) stopWatching() {
	if l.unwatch != nil {
		l.unwatch()
		l.unwatch = nil
	}
}

func (g *Gate) enterLoop(outputs []*Writer) {
	g.leaveLoop() // if the last one's body panicked; a defer would keep the body from being inlined
	g.first = g.records
	if g.outputs = append(g.outputs, outputs...); len(outputs) > 0 {
		g.stop = 0
	}
	for _, w := range outputs {
		w.burst.gate, w.burst.mark = g, g.records
		w.flusher.gate.Store(g)
	}
}

func (g *Gate) leaveLoop() {
	for _, w := range g.outputs {
		w.publishBurst()
		w.burst.gate, w.burst.isOpen = nil, w.burst.explicit
		w.flusher.gate.Store(nil)
	}
	g.stopWatching()
	clear(g.outputs)
	g.outputs = g.outputs[:0]
	g.report()
}

func (g *Gate) publishOutputs() {
	for _, w := range g.outputs {
		w.tend(g.records)
		w.publishBurst()
	}
}

// outputsHaveRoom waits for a while if they have not.
func (g *Gate) outputsHaveRoom(ctx context.Context) bool {
	for _, w := range g.outputs {
		w.tend(g.records)
	}
	for _, w := range g.outputs {
		if !w.IsAvailable() {
			select {
			case <-w.Available():
			case <-g.wake:
			case <-ctx.Done():
			}
			return false
		}
	}
	return true
}
