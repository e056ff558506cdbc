package remote

import (
	"bufio"
	"io"
	"net"
	"runtime"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
)

const (
	// A batch is closed once it has this many bytes, or lacks room for a speaker's frames.
	batchBytes      = 512 << 10
	framesPerStep   = 2
	yieldAfter      = 128 << 10
	unvectoredWrite = 64 << 10
)

// A speaker has frames to send. The sender goroutine calls fill, which adds at
// most framesPerStep each time the batch has room, and asks for another turn if more may follow.
type speaker interface{ fill(*batch) }

// A batch is the frames of one write.
type batch struct {
	header   []byte
	controls []byte      // the payloads that are not data
	payloads net.Buffers // the first is the header's place
	pieces   []channel.Piece
	bytes    int
	due      bool  // write it even if it has no frame
	final    bool  // write nothing after it
	err      error // a speaker found the peer at fault
}

func (b *batch) frames() int { return (len(b.header) - countSize) / descriptorSize }

func (b *batch) hasRoom() bool {
	return !b.final && b.bytes < batchBytes && b.frames()+framesPerStep <= maxFrames
}

func (b *batch) add(d descriptor, payload []byte) {
	d.length = uint32(len(payload))
	b.header = d.append(b.header)
	if len(payload) > 0 {
		b.payloads = append(b.payloads, payload)
	}
	b.bytes += len(payload)
	b.due = true
}

// addControl adds a frame whose payload is what has been appended to b.controls to make controls.
func (b *batch) addControl(d descriptor, controls []byte) {
	b.add(d, controls[len(b.controls):])
	b.controls = controls
}

func (b *batch) addReason(kind kind, id uint32, err error) {
	reason, text := reasonFor(err)
	b.addControl(descriptor{kind: kind, flags: reason, channel: id}, append(b.controls, text...))
}

func (b *batch) reset() {
	for _, piece := range b.pieces {
		piece.Release()
	}
	clear(b.pieces)
	clear(b.payloads)
	*b = batch{
		header:   append(b.header[:0], make([]byte, countSize)...),
		controls: b.controls[:0],
		payloads: append(b.payloads[:0], nil),
		pieces:   b.pieces[:0],
	}
}

// send gathers what all speakers have into as few writes as it can.
func (c *Conn) send() error {
	write := writerFor(c.conn)
	b := new(batch)
	defer b.reset()
	for !c.hungUp.Load() {
		for b.reset(); b.hasRoom(); {
			next, ok := c.speakers.Pop()
			if !ok {
				break
			}
			next.fill(b)
		}
		c.end(b.err)
		if !b.due {
			if b.err == nil {
				<-c.wake
			}
			continue
		}
		le.PutUint32(b.header, uint32(b.frames()))
		b.payloads[0] = b.header
		c.watchdog.writes.Inc()
		err := write(b.payloads)
		c.watchdog.writes.Inc()
		if err != nil {
			return err
		}
		c.bytesSent.Add(int64(len(b.header) + b.bytes))
		if b.final {
			// After an orderly goodbye the peer hangs up. Closing first could reset the
			// connection, and with it what the peer has not read yet.
			if c.farewell.complaint != "" {
				c.hangUp()
			}
			break
		}
		if b.bytes >= yieldAfter {
			// The release wakes writers onto this processor, where the next system call
			// would keep them waiting.
			b.reset()
			runtime.Gosched()
		}
	}
	return nil
}

// isSocket reports whether conn is the system's own. A wrapper that embeds one
// must not be bypassed.
func isSocket(conn net.Conn) bool {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
		return true
	}
	return false
}

// writerFor returns a function that writes, and may change, a list of payloads.
func writerFor(conn net.Conn) func(net.Buffers) error {
	var out io.Writer = conn
	flush := func() error { return nil }
	if !isSocket(conn) {
		buffered := bufio.NewWriterSize(conn, unvectoredWrite)
		out, flush = buffered, buffered.Flush
	}
	var pending net.Buffers // outlives the calls, so that they allocate nothing
	return func(payloads net.Buffers) error {
		pending = payloads
		if _, err := pending.WriteTo(out); err != nil {
			return err
		}
		return flush()
	}
}

// farewell is the last speaker.
type farewell struct {
	turn      fifo.Turn[speaker]
	complaint string // empty for an orderly close
}

func (f *farewell) fill(b *batch) {
	b.addControl(descriptor{kind: kindGoodbye}, append(b.controls, f.complaint...))
	b.final = true
}
