package remote

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/headrace/headrace/internal/channel"
)

// A receiver reads batches. It first finds a place for every payload, so that
// one read can fill them all, and then acts on each frame as it completes. It
// never waits for anything but the network.
type receiver struct {
	conn   *Conn
	source *source

	header   [maxFrames * descriptorSize]byte
	frames   []frame
	unread   [][]byte // what is still to be read of each frame's payload
	controls []byte
	discard  []byte // for data that crossed our close
}

type frame struct {
	descriptor
	in       *incoming // nil if the frame is not about one, or it has closed
	payload  []byte
	delivery channel.Delivery
}

func newReceiver(c *Conn) *receiver { return &receiver{conn: c, source: newSource(c)} }

func (r *receiver) receive() error {
	for {
		if err := r.receiveBatch(); errors.Is(err, io.EOF) {
			return fmt.Errorf("the peer hung up without a goodbye: %w", io.ErrUnexpectedEOF)
		} else if err != nil {
			return err
		}
	}
}

func (r *receiver) receiveBatch() error {
	r.frames, r.unread, r.controls = r.frames[:0], r.unread[:0], r.controls[:0]
	done := 0
	defer func() {
		for i := done; i < len(r.frames); i++ {
			r.frames[i].delivery.Release()
		}
		clear(r.frames)
	}()

	if err := r.source.readFull(r.header[:countSize]); err != nil {
		return err
	}
	count := le.Uint32(r.header[:])
	if count > maxFrames {
		return violation("batch announces %d frames, want at most %d", count, maxFrames)
	}
	descriptors := r.header[:count*descriptorSize]
	if err := r.source.readFull(descriptors); err != nil {
		return err
	}
	for ; len(descriptors) > 0; descriptors = descriptors[descriptorSize:] {
		f, err := r.plan(descriptors)
		if err != nil {
			return err
		}
		r.frames, r.unread = append(r.frames, f), append(r.unread, f.payload)
	}
	r.source.isData = slices.ContainsFunc(r.frames, func(f frame) bool { return f.kind == kindData })
	defer r.source.endBatch()
	for done < len(r.frames) {
		if err := r.source.fillFirst(r.unread[done:]); err != nil {
			return err
		}
		r.unread[done] = nil
		done++
		if err := r.apply(&r.frames[done-1]); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) plan(encoded []byte) (f frame, err error) {
	c := r.conn
	if f.descriptor, err = parseDescriptor(encoded, c.segmentSize); err != nil {
		return f, err
	}
	length := int(f.length)
	if f.kind >= kindData && f.kind <= kindFail {
		if f.in, err = c.findIncoming(f.channel); err != nil {
			return f, err
		}
	}
	if f.kind != kindData {
		r.controls = append(r.controls, make([]byte, length)...)
		f.payload = r.controls[len(r.controls)-length:]
		return f, nil
	}
	if f.in != nil {
		if f.delivery, err = f.in.inlet.Expect(length, f.flags&flagLast != 0, f.statedBacklog().Bytes); err != nil {
			return f, violation("channel %v: %v", f.in.name, err)
		}
	}
	if f.payload = f.delivery.Data; len(f.payload) < length {
		if r.discard == nil {
			r.discard = make([]byte, c.segmentSize)
		}
		f.payload = r.discard[:length]
	}
	return f, nil
}

func (c *Conn) findIncoming(id uint32) (*incoming, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if id >= c.nextID {
		return nil, violation("frame for channel %d, which was never requested", id)
	}
	return c.receiving[id], nil
}

func (c *Conn) findOutgoing(id uint32) (*outgoing, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if out := c.sending[id]; out != nil {
		return out, nil
	}
	return nil, violation("frame for channel %d, which is not open", id)
}

// apply takes the frame's delivery, whatever it returns.
func (r *receiver) apply(f *frame) error {
	c := r.conn
	switch f.kind {
	case kindRequest:
		name, err := parseName(f.payload)
		if err != nil {
			return err
		}
		return c.onRequest(f.channel, name)
	case kindCredit, kindClose:
		out, err := c.findOutgoing(f.channel)
		if err != nil {
			return err
		}
		return r.applyOutgoing(out, f)
	case kindPing:
		c.pacer.onPing(f.value)
	case kindPong:
		return c.pacer.onPong(parsePong(&f.descriptor, f.payload))
	case kindGoodbye:
		if len(f.payload) > 0 {
			return fmt.Errorf("%w by the peer, which says %q", ErrClosed, f.payload)
		}
		return fmt.Errorf("%w by the peer", ErrClosed)
	}
	if f.in == nil {
		return nil
	}
	return f.in.apply(f)
}

func (r *receiver) applyOutgoing(out *outgoing, f *frame) error {
	if f.kind == kindCredit {
		grant, err := parseGrant(&f.descriptor, f.payload, r.conn.segmentSize)
		if err != nil {
			return err
		}
		return out.onCredit(&grant)
	}
	if f.flags == reasonComplete && !out.hasEnded() {
		return violation("channel %v is reported complete before its end", out.name)
	}
	r.conn.onClose(out, parseReason(&f.descriptor, f.payload))
	return nil
}
