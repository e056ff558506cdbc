package exchange

import (
	"errors"
	"io"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/channel"
)

// Restore reads one snapshot that a gate with as many channels saved, or an empty
// one of any gate. Its records are read first, and hold the writers back as if
// they had just been written. Call it before the first read, and before the
// writers start. If it fails, the gate is unchanged.
//
// A channel whose writer is restored from another checkpoint is [ErrBadSnapshot]:
// from the later of the two calls if it is local, and as its failure if it is remote.
func (g *Gate) Restore(r io.Reader) error {
	id, channels, err := decodeSnapshot(r, gateSide, len(g.inputs))
	if err == nil {
		err = g.Ended()
	}
	if err == nil && g.phase == begun {
		err = errors.New("a gate can be restored only once, before it is read")
	}
	for i := 0; err == nil && i < len(g.inputs); i++ {
		err = g.inputs[i].queue.CheckRestore(0, id)
	}
	if err != nil {
		return err
	}
	g.phase = begun
	for i, fragments := range channels {
		in := &g.inputs[i]
		in.restored, in.fresh, in.charged = fragments, len(fragments) > 0, cap(fragments)
		g.account.Add(in.charged)
		in.queue.Update(func(p *channel.Progress) { p.Started, p.Checkpoint, p.Restored = true, id, int64(len(fragments)) })
		in.Ready()
	}
	return nil
}

func (g *Gate) consumeRestored(in *input, read int) {
	if in.restored, in.fresh = in.restored[read:], in.fresh && read == 0; len(in.restored) == 0 {
		g.account.Add(-in.charged)
		in.restored = nil
	}
}

// Restore reads one snapshot that a writer with as many targets saved, or an
// empty one of any writer, and queues its data without waiting. Call it before the
// first write. If it fails, the writer is unchanged. See also [Gate.Restore].
func (w *Writer) Restore(r io.Reader) error {
	w.enter()
	defer w.leave()
	id, channels, err := decodeSnapshot(r, writerSide, len(w.queues))
	if err == nil {
		err = w.shutErr()
	}
	if err == nil && w.barriers.begun {
		err = errors.New("a writer can be restored only once, before it is written to")
	}
	for i := 0; err == nil && i < len(w.queues); i++ {
		err = w.queues[i].CheckRestore(id, 0)
	}
	if err != nil {
		return err
	}
	w.barriers.begun, w.room.available = true, false
	for target, fragments := range channels {
		w.queues[target].RestoreWriter(id)
		repack(fragments, w.queues[target])
	}
	return nil
}

// repack queues valid fragments in segments, whose size may not be the one they were written with.
func repack(fragments []byte, q *channel.Queue) {
	var segment []byte
	emit := func(spans int) {
		if len(segment) > 0 {
			q.Append(buffer.Buffer{}, segment, spans)
		}
		segment = nil
	}
	var unfinished bool
	for len(fragments) > 0 {
		payload, flags, _ := channel.CutFragment(fragments)
		fragments, unfinished = fragments[channel.HeaderSize+len(payload):], flags&channel.More != 0 && len(payload) > 0
		if len(segment)+channel.HeaderSize+len(payload) > q.SegmentSize() {
			emit(0)
		}
		for offset := 0; ; {
			n, partFlags := channel.Cut(len(payload), offset, q.SegmentSize(), flags)
			segment = channel.AppendFragment(segment, payload[offset:offset+n], partFlags)
			if offset += n; offset == len(payload) {
				break
			}
			emit(len(payload))
		}
	}
	emit(0)
	if unfinished { // a barrier comes between writes, so that one was given up
		q.Append(buffer.Buffer{}, channel.Abandon, 0)
	}
}
