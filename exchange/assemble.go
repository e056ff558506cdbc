package exchange

import (
	"fmt"
	"slices"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
)

// An assembler keeps a gate to one large record at a time outside the budget.
// The input that holds it puts a record together, or has asked its writer for
// one, and other inputs that reach a large record are parked. No writer begins a
// record that it cannot finish whatever other gates do, so the holder always gets on.
type assembler struct {
	maxRecord int
	holder    *input
	parked    fifo.Ring[*input]
	blocks    channel.Recycler
	lent      *channel.Block
}

// An assembly is how far an input has come with a record that spans segments.
type assembly struct {
	partial  *channel.Block // its start, or nil
	flags    channel.Flags  // of its first fragment
	inPieces bool           // its start has been lent instead
	parked   bool
	fresh    bool // nothing has been read of the restored data
}

func (a *assembler) want(in *input) channel.Want {
	if a.holder == nil || a.holder == in {
		return channel.AnyRecords
	}
	return channel.Records
}

// await makes in the holder, or parks it, and reports which.
func (a *assembler) await(in *input) (holds bool) {
	if a.holder == nil {
		a.holder = in
	} else if a.holder != in {
		in.parked = true
		a.parked.Push(in)
	}
	return a.holder == in
}

// passOnAssembly serves the next parked input, if in is the holder and has no use for that.
func (g *Gate) passOnAssembly(in *input) {
	a := &g.assembler
	if a.holder != in || in.partial != nil {
		return
	}
	if a.holder = nil; a.parked.Len() > 0 {
		a.holder = a.parked.Pop()
		a.holder.parked = false
		g.rota.list(a.holder)
	}
}

// endLoan takes back the last record, if it was put together.
func (g *Gate) endLoan() {
	if a := &g.assembler; a.lent != nil {
		g.recycle(a.lent)
		a.lent = nil
	}
}

func (g *Gate) recycle(block *channel.Block) {
	g.account.Add(-cap(block.Data))
	block.Recycle()
}

func (g *Gate) dropPartial(in *input) {
	if in.partial == nil {
		return
	}
	g.recycle(in.partial)
	in.partial = nil
	g.noteAssembling(in)
}

func (g *Gate) noteAssembling(in *input) {
	if g.credits != nil {
		in.queue.Update(func(p *channel.Progress) { p.Assembling = in.partial != nil })
	}
}

// readFragment takes one fragment of any kind, and returns a record or a piece if it yields one.
func (g *Gate) readFragment(in *input, how manner) (record []byte, more bool, err error) {
	payload, flags, size := in.piece.Data, in.piece.Flags, in.piece.Size
	if g.data != nil {
		if payload, flags, err = channel.CutFragment(g.data[g.pos:]); err != nil {
			g.reject(in, err)
			return nil, false, nil
		}
		size = channel.HeaderSize + len(payload)
	} else if len(payload) > g.assembler.maxRecord {
		g.reject(in, tooLarge(len(payload), g.assembler.maxRecord))
		return nil, false, nil
	}
	if flags&channel.Continued == 0 && (in.partial != nil || in.inPieces) { // its writer gave the last one up
		g.dropPartial(in)
		if wasLent := in.inPieces; wasLent {
			if in.inPieces = false; how == inPieces {
				if len(payload) == 0 && flags&channel.More != 0 {
					g.pos += size // at the start of a snapshot, it would stand for a begun record
				}
				return nil, false, ErrAbandoned
			}
		}
	}
	if flags&(channel.More|channel.Continued) != 0 {
		var parked bool
		if payload, parked, err = g.assemble(in, payload, flags, how); parked {
			g.endTurn()
			return nil, false, nil
		} else if err != nil {
			g.reject(in, err)
			return nil, false, nil
		}
	}
	if g.pos, in.fresh = g.pos+size, false; g.data == nil {
		in.queue.Lend()
		defer g.report() // with the record counted
	}
	if g.assembler.holder == in {
		g.passOnAssembly(in)
	}
	switch {
	case payload == nil:
	case flags&channel.Event == 0:
		g.records += int64(recordsIn(flags))
		return payload, flags&channel.More != 0, nil
	case g.handlers.Event != nil:
		err = signal.NotEOF(g.handlers.Event(payload))
		fallthrough
	default:
		g.endLoan()
	}
	return nil, false, err
}

// assemble takes a fragment of a large record, and returns what is to be lent now, or nil.
func (g *Gate) assemble(in *input, payload []byte, flags channel.Flags, how manner) (_ []byte, parked bool, _ error) {
	first, last, isRestored := flags&channel.Continued == 0, flags&channel.More == 0, len(in.restored) > 0
	switch {
	case first && len(payload) == 0:
		// At the start of restored data, this stands for the pieces that were read
		// before the checkpoint. Anywhere else it only gives a record up.
		in.inPieces = in.fresh
		return nil, false, nil
	case !first && in.partial == nil && !in.inPieces:
		return nil, false, channel.ErrCorrupt
	case in.partial == nil && how == inPieces && flags&channel.Event == 0:
		in.inPieces = !last
		return payload, false, nil
	case first && !isRestored && !g.assembler.await(in): // what was restored is in memory anyway
		return nil, true, nil
	}
	size := len(payload)
	if in.partial != nil {
		size += len(in.partial.Data)
	} else if in.flags, in.inPieces = flags&^channel.Continued|channel.More, false; first && !isRestored {
		size = max(size, in.piece.Spans)
	}
	if size > g.assembler.maxRecord {
		return nil, false, tooLarge(size, g.assembler.maxRecord)
	}
	g.reserve(in, size)
	if in.partial.Data = append(in.partial.Data, payload...); !last {
		return nil, false, nil
	}
	g.assembler.lent, in.partial = in.partial, nil
	g.noteAssembling(in)
	return slices.Clip(g.assembler.lent.Data), false, nil
}

// reserve gives in's partial record room for size bytes.
func (g *Gate) reserve(in *input, size int) {
	old := in.partial
	if old != nil && size <= cap(old.Data) {
		return
	}
	if old != nil { // its length was not announced
		size = min(2*size, g.assembler.maxRecord)
	}
	in.partial = g.assembler.blocks.Fitting(size)
	g.account.Add(cap(in.partial.Data))
	if old == nil {
		g.noteAssembling(in)
		return
	}
	in.partial.Data = append(in.partial.Data, old.Data...)
	g.recycle(old)
}

// reject fails the gate for what an input has delivered. The next look reports it.
func (g *Gate) reject(in *input, err error) {
	if err == channel.ErrCorrupt { //nolint:errorlint // never wrapped
		in.queue.Terminate(err) // tells its connection which peer is to blame
	}
	g.end(fmt.Errorf("channel %d: %w", in.index, err))
}

// begunRecord returns a fragment that stands for what has been read of in's large record.
func (in *input) begunRecord() []byte {
	switch {
	case in.partial != nil:
		return channel.AppendFragment(nil, in.partial.Data, in.flags)
	case in.inPieces:
		return channel.Abandon
	}
	return nil
}
