package remote

import (
	"net"
	"runtime"

	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
)

const (
	yieldAfter      = 128 << 10
	unvectoredWrite = 64 << 10
)

type turn = fifo.Turn[speaker]

func (c *Conn) speak(t *turn) {
	if c.speakers.Push(t) {
		signal.Nudge(c.wake)
	}
}

// send gathers what all speakers have into as few writes as it can.
func (c *Conn) send() error {
	out := newSink(c.conn)
	b := &batch{lanes: &lanes{segmentSize: int64(c.segmentSize)}}
	defer b.reset()
	for !c.hungUp.Load() {
		b.reset()
		chunk := c.gather(b)
		c.end(b.err)
		if b.frames() == 0 {
			if b.err == nil && len(b.releases) == 0 && c.speakers.Empty() {
				<-c.wake
			}
			continue
		}
		le.PutUint32(b.header, uint32(b.frames()))
		b.payloads[0] = b.header
		c.watchdog.writing.Store(true)
		err := out.write(b.payloads, chunk)
		c.watchdog.writing.Store(false)
		if err != nil {
			return err
		}
		c.bytesSent.Add(int64(len(b.header)) + b.bytes)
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

// gather fills a batch: first all that is not data, and then as much data as the
// link takes. It returns the most to give the net.Conn at a time.
func (c *Conn) gather(b *batch) (chunk int) {
	room, most := c.pacer.room()
	b.room, b.most = min(room, most, batchBytes), most
	for b.hasRoom() {
		next, ok := c.speakers.Pop()
		if !ok {
			break
		}
		next.fill(b)
	}
	b.room += b.bytes
	for b.hasRoom() && b.takesData() && !b.isEmpty() {
		out, pieces := b.next()
		out.serve(b, pieces)
	}
	c.pacer.seal(b)
	return int(min(most, unvectoredWrite))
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

// A sink writes lists of payloads.
type sink struct {
	conn    net.Conn
	pending net.Buffers // outlives the calls, so that they allocate nothing
	joined  []byte      // nil for a socket, which takes a list in one call
}

func newSink(conn net.Conn) *sink {
	s := &sink{conn: conn}
	if !isSocket(conn) {
		s.joined = make([]byte, unvectoredWrite)
	}
	return s
}

// write may change the list. TLS hands nothing on before a whole write's record
// has arrived, so on a slow link the chunks are small.
func (s *sink) write(payloads net.Buffers, chunk int) (err error) {
	if s.pending = payloads; s.joined == nil {
		_, err = s.pending.WriteTo(s.conn)
		return err
	}
	for len(s.pending) > 0 && err == nil {
		n, _ := s.pending.Read(s.joined[:chunk])
		_, err = s.conn.Write(s.joined[:n])
	}
	return err
}
