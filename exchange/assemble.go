package exchange

import (
	"fmt"
	"slices"

	"github.com/headrace/headrace/internal/channel"
)

// This file turns frames into records and events. It runs under Gate.mu.

// readFrame takes one frame of any kind, and reports whether it ended a record.
func (g *Gate) readFrame(in *input) (record []byte, ok bool, err error) {
	payload, flags, err := channel.CutFrame(g.data[g.pos:])
	if err == nil {
		g.pos += channel.HeaderSize + len(payload)
		payload, ok, err = g.assemble(in, payload, flags)
	}
	switch {
	case err != nil:
		if err == channel.ErrCorrupt { //nolint:errorlint // never wrapped
			in.queue.Terminate(err) // tells its connection which peer is to blame
		}
		g.shutDown(fmt.Errorf("channel %d: %w", in.index, err))
		return nil, false, nil
	case !ok:
		return nil, false, nil
	case flags&channel.Event == 0:
		g.records++
		return payload, true, nil
	case g.handlers.Event == nil:
		return nil, false, nil
	}
	handler := g.handlers.Event
	return nil, false, g.call(func() error { return handler(payload) })
}

// assemble returns the whole payload, once its last frame has come.
func (g *Gate) assemble(in *input, payload []byte, flags channel.Flags) (whole []byte, ok bool, err error) {
	switch {
	case flags&(channel.More|channel.Continued) == 0:
		in.partial = nil // its writer gave it up
		return payload, true, nil
	case flags&channel.Continued == 0:
		in.partial, in.partialFlags = in.scratch.borrow(0), flags
	case in.partial == nil:
		return nil, false, channel.ErrCorrupt
	}
	data := *in.partial
	size := len(data) + len(payload)
	if size > g.config.MaxRecordSize {
		return nil, false, tooLarge(size, g.config.MaxRecordSize)
	}
	if size > cap(data) { // append alone would copy a large record five times over
		data = slices.Grow(slices.Clip(data), min(2*size, g.config.MaxRecordSize)-len(data))
	}
	data = append(data, payload...)
	*in.partial = data
	if flags&channel.More != 0 {
		return nil, false, nil
	}
	g.assembled, in.partial = in.partial, nil
	in.scratch.used(g.assembled, size)
	return slices.Clip(*g.assembled), true, nil
}
