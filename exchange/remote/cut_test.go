package remote_test

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

// A cutter closes its connection once so many bytes have been written to it.
type cutter struct {
	net.Conn
	left   int
	settle bool // let the other end act on every byte first, on the fake clock
	cut    bool
}

func (c *cutter) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b[:min(len(b), c.left)])
	if c.left -= n; err != nil || n == len(b) {
		return n, err
	}
	if c.cut = true; c.settle {
		time.Sleep(time.Millisecond)
	}
	c.Close()
	return n, io.ErrClosedPipe
}

// A conversation is two streams of records, with an event and a barrier, from one writer to one gate.
type conversation struct {
	transport          exchangetest.Transport
	sending, receiving *pool.Global
	config             exchange.Config
	sizes              []int
}

func newConversation(t *testing.T, tr exchangetest.Transport, segmentSize int, sizes []int) conversation {
	return conversation{tr, exchangetest.Budget(t, 32, segmentSize), exchangetest.Budget(t, 32, segmentSize), exchange.DefaultConfig(), sizes}
}

// run cuts what the writer's or the reader's end sends at an offset. It returns how
// many bytes that end sent, whether it was cut, and how many records were read.
func (c conversation) run(t *testing.T, cutWriter bool, offset int) (sent int, cut bool, read int) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	near, far := c.transport.Pair(t)
	knife := &cutter{Conn: far, left: offset, settle: c.transport.Synctest}
	if cutWriter {
		knife.Conn, near = near, knife
	} else {
		far = knife
	}
	var writeErr error
	var writing sync.WaitGroup
	writing.Go(func() { writeErr = c.write(ctx, near) })
	read, readErr := c.read(ctx, t, far)
	writing.Wait()

	for _, err := range []error{readErr, writeErr} {
		if err != nil {
			require.True(t, knife.cut, "offset %d: %v", offset, err)
			require.True(t, errors.Is(err, remote.ErrHandshake) || errors.As(err, new(*remote.ConnError)), "offset %d: %v", offset, err)
			require.NotErrorIs(t, err, io.EOF, "offset %d", offset)
			require.NotErrorIs(t, err, remote.ErrProtocol, "offset %d", offset)
		}
	}
	if readErr == nil || writeErr == nil {
		require.Len(t, c.sizes, read, "offset %d: a cut stream was taken for a whole one", offset)
	}
	require.Zero(t, c.sending.Stats().Held, "offset %d", offset)
	require.Zero(t, c.receiving.Stats().Held, "offset %d", offset)
	return offset - knife.left, knife.cut, read
}

func (c conversation) write(ctx context.Context, wire net.Conn) error {
	conn, err := remote.Open(ctx, wire, c.sending, remote.DefaultConfig())
	if err != nil {
		return err
	}
	defer conn.Close()
	w, err := exchange.NewWriter(c.sending, 2, c.config)
	if err != nil {
		return err
	}
	defer w.Close()
	err = errors.Join(conn.Offer(stream(0), w.Channel(0)), conn.Offer(stream(1), w.Channel(1)))
	for i := 0; i < len(c.sizes) && err == nil; i++ {
		err = w.Write(ctx, i%2, exchangetest.Record(i%2, i/2, c.sizes[i]))
		switch {
		case i == 2:
			_, barrierErr := w.Barrier(exchange.Barrier{ID: 1})
			err = errors.Join(err, barrierErr, w.WriteEvent(ctx, 0, []byte("event")))
		case i%5 == 0:
			if w.Flush(); c.transport.Synctest {
				time.Sleep(time.Microsecond) // so that the segment is sent open
			}
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(w.Finish(), w.Wait(ctx))
}

func (c conversation) read(ctx context.Context, t *testing.T, wire net.Conn) (read int, _ error) {
	conn, err := remote.Open(ctx, wire, c.receiving, remote.DefaultConfig())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	g := (&end{conn, t, c.receiving}).configuredGate(c.config, streams(2)...)
	defer g.Close()
	var next [2]int
	for record, err := range g.Records(ctx) {
		if err != nil {
			return read, err
		}
		i := g.Source()
		require.Equal(t, exchangetest.Record(i, next[i], c.sizes[2*next[i]+i]), record)
		next[i]++
		read++
	}
	return read, nil
}

func TestCutAtEveryOffset(t *testing.T) {
	sizes := []int{12, 0, 20, 100, 60, 13, 14}
	for _, tr := range []exchangetest.Transport{exchangetest.Pipe, exchangetest.TCP} {
		tr.Run(t, func(t *testing.T, tr exchangetest.Transport) {
			c := newConversation(t, tr, segmentSize, sizes)
			for _, cutWriter := range []bool{true, false} {
				prefixes := map[int]bool{}
				offset := 0
				for cut := true; cut; offset++ {
					var read int
					_, cut, read = c.run(t, cutWriter, offset)
					prefixes[read] = true
				}
				require.Greater(t, offset, 150)
				if cutWriter && tr.Synctest {
					require.GreaterOrEqual(t, len(prefixes), len(sizes)-1, "the cuts fell between the records")
				}
			}
		})
	}
}

func TestCutAtRandomOffsets(t *testing.T) {
	exchangetest.EachRemote(t, func(t *testing.T, tr exchangetest.Transport) {
		random := rand.New(rand.NewPCG(1, 2))
		sizes := make([]int, 200)
		for i := range sizes {
			sizes[i] = random.IntN(1 << random.IntN(15))
		}
		c := newConversation(t, tr, 4<<10, sizes)
		for _, cutWriter := range []bool{true, false} {
			length, _, _ := c.run(t, cutWriter, math.MaxInt)
			cuts := 0
			for range 12 {
				c.config.Buffers = sizing(random.IntN(3), 1+random.IntN(8))
				c.config.FlushTimeout = time.Duration(random.IntN(2)) * time.Millisecond
				if _, cut, _ := c.run(t, cutWriter, random.IntN(length)); cut {
					cuts++
				}
			}
			require.NotZero(t, cuts)
		}
	})
}
