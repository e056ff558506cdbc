package exchange_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/exchangetest"
)

// A barrierRig drives some writers and one gate by hand, inside a bubble, and
// logs what the gate delivers. A record is named by a label, such as "a", or
// "a*700" for one of 700 bytes.
type barrierRig struct {
	*exchangetest.Edge
	t         *testing.T
	ctx       context.Context
	gate      *exchange.Gate
	handlers  exchange.Handlers
	log       []string
	snapshots map[uint64]*exchange.Snapshot // the gate's
	overtaken map[int]*exchange.Snapshot    // each writer's last
}

func newBarrierRig(t *testing.T, tr exchangetest.Transport, setup exchangetest.Setup) *barrierRig {
	return rigForBarriers(t, tr.Connect(t, setup), 0)
}

func rigForBarriers(t *testing.T, edge *exchangetest.Edge, gate int) *barrierRig {
	r := &barrierRig{
		Edge: edge, t: t, ctx: exchangetest.Context(t), gate: edge.Gates[gate],
		snapshots: map[uint64]*exchange.Snapshot{}, overtaken: map[int]*exchange.Snapshot{},
	}
	r.handlers = exchange.Handlers{
		Barrier: func(b exchange.Barrier, snapshot *exchange.Snapshot) error {
			r.snapshots[b.ID] = snapshot
			mode := map[exchange.Mode]string{exchange.Aligned: "aligned", exchange.Counted: "counted", exchange.Unaligned: "unaligned"}
			r.log = append(r.log, fmt.Sprint(mode[b.Mode], " ", b.ID))
			return nil
		},
		Aborted: func(id uint64) error {
			r.log = append(r.log, fmt.Sprint("aborted ", id))
			return nil
		},
		Event: func(event []byte) error {
			r.log = append(r.log, "event "+r.labelOf(event))
			return nil
		},
	}
	r.gate.Handle(r.handlers)
	return r
}

// eachBarrierRig runs test over local and remote channels.
func eachBarrierRig(t *testing.T, setup exchangetest.Setup, test func(*testing.T, *barrierRig)) {
	exchangetest.EachSynctest(t, func(t *testing.T, tr exchangetest.Transport) { test(t, newBarrierRig(t, tr, setup)) })
}

func labelledRecord(label string) []byte {
	_, digits, sized := strings.Cut(label, "*")
	if !sized {
		return []byte(label)
	}
	size, _ := strconv.Atoi(digits)
	record := exchangetest.Record(int(label[0]), 0, size)
	copy(record, label+"|")
	return record
}

func (r *barrierRig) labelOf(record []byte) string {
	label, _, _ := strings.Cut(string(record), "|")
	require.True(r.t, bytes.Equal(labelledRecord(label), record), "record %.20q is damaged", label)
	return label
}

func (r *barrierRig) write(writer int, labels ...string) {
	r.t.Helper()
	for _, label := range labels {
		require.NoError(r.t, r.Writers[writer].Write(r.ctx, 0, labelledRecord(label)))
	}
}

// send is write and then a flush.
func (r *barrierRig) send(writer int, labels ...string) {
	r.t.Helper()
	r.write(writer, labels...)
	r.Writers[writer].Flush()
	synctest.Wait()
}

// fill writes until the writer is back-pressured, and returns the labels.
func (r *barrierRig) fill(writer int) (labels []string) {
	for {
		label := fmt.Sprintf("%c%d*100", 'p'+writer, len(labels))
		err := r.Writers[writer].TryWrite(0, labelledRecord(label))
		if errors.Is(err, exchange.ErrWouldBlock) {
			synctest.Wait()
			if err = r.Writers[writer].TryWrite(0, labelledRecord(label)); errors.Is(err, exchange.ErrWouldBlock) {
				return labels
			}
		}
		require.NoError(r.t, err)
		labels = append(labels, label)
	}
}

func (r *barrierRig) event(label string) {
	r.t.Helper()
	require.NoError(r.t, r.Writers[0].WriteEvent(r.ctx, exchange.All, labelledRecord(label)))
}

func (r *barrierRig) barrier(mode exchange.Mode, id uint64, writers ...int) {
	r.t.Helper()
	r.sendBarrier(exchange.Barrier{ID: id, Mode: mode}, writers...)
}

func (r *barrierRig) sendBarrier(b exchange.Barrier, writers ...int) {
	r.t.Helper()
	for _, writer := range writers {
		snapshot, err := r.Writers[writer].Barrier(b)
		require.NoError(r.t, err)
		r.overtaken[writer] = snapshot
	}
	synctest.Wait()
}

func (r *barrierRig) cancel(id uint64, writer int) {
	r.t.Helper()
	require.NoError(r.t, r.Writers[writer].CancelBarrier(id))
	synctest.Wait()
}

func (r *barrierRig) finish(writers ...int) {
	r.t.Helper()
	for _, writer := range writers {
		require.NoError(r.t, r.Writers[writer].Finish())
	}
	synctest.Wait()
}

func (r *barrierRig) takeLog() []string {
	log := r.log
	r.log = nil
	return log
}

// read reads up to n records, for as long as any come without the clock moving on.
func (r *barrierRig) read(n int) []string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, time.Nanosecond)
	defer cancel()
	for range n {
		record, err := r.gate.Read(ctx)
		if errors.Is(err, io.EOF) {
			r.log = append(r.log, "EOF")
		}
		if errors.Is(err, io.EOF) || errors.Is(err, context.DeadlineExceeded) {
			break
		}
		require.NoError(r.t, err)
		r.log = append(r.log, r.labelOf(record))
	}
	return r.takeLog()
}

func (r *barrierRig) drain() []string {
	r.t.Helper()
	return r.read(1 << 20)
}

// expect checks all that the gate can deliver now.
func (r *barrierRig) expect(want ...string) {
	r.t.Helper()
	require.Equal(r.t, want, r.drain())
}

// expectWhileBlocked checks what the handlers get while the task waits for its output.
func (r *barrierRig) expectWhileBlocked(d time.Duration, want ...string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, max(d, time.Nanosecond))
	defer cancel()
	require.ErrorIs(r.t, r.gate.Await(ctx, nil), context.DeadlineExceeded)
	require.Equal(r.t, want, r.takeLog())
}

func snapshotIsDone(s *exchange.Snapshot) bool {
	synctest.Wait()
	select {
	case <-s.Done():
		return true
	default:
		return false
	}
}

// saveNow saves a snapshot that must not need any more reading.
func (r *barrierRig) saveNow(s *exchange.Snapshot) []byte {
	r.t.Helper()
	require.True(r.t, snapshotIsDone(s), "the snapshot is not complete")
	var saved bytes.Buffer
	require.NoError(r.t, s.Save(r.ctx, &saved))
	return saved.Bytes()
}

func (r *barrierRig) readerOf(s *exchange.Snapshot) io.Reader {
	r.t.Helper()
	return bytes.NewReader(r.saveNow(s))
}

// restored saves a checkpoint, and returns a new rig that starts from it.
func (r *barrierRig) restored(id uint64, tr exchangetest.Transport, segmentSize int) *barrierRig {
	r.t.Helper()
	setup := exchangetest.NewSetup(len(r.Writers), 1)
	setup.SegmentSize = segmentSize
	next := newBarrierRig(r.t, tr, setup)
	require.NoError(r.t, next.gate.Restore(r.readerOf(r.snapshots[id])))
	for writer, snapshot := range r.overtaken {
		if snapshot.Checkpoint() == id {
			require.NoError(r.t, next.Writers[writer].Restore(r.readerOf(snapshot)))
		}
	}
	return next
}

// expectInFlight checks what a checkpoint replays on each channel, over every
// transport and with smaller and larger segments, and that new records follow it.
func (r *barrierRig) expectInFlight(id uint64, channels ...[]string) {
	r.t.Helper()
	for _, tr := range []exchangetest.Transport{exchangetest.Local, exchangetest.Pipe} {
		for _, segmentSize := range []int{64, 256, 4096} {
			next := r.restored(id, tr, segmentSize)
			got := make([][]string, len(next.Writers))
			next.gate.Handle(exchange.Handlers{Event: func(event []byte) error {
				got[next.gate.Source()] = append(got[next.gate.Source()], "event "+r.labelOf(event))
				return nil
			}})
			for _, w := range next.Writers {
				go func() { // restored data can hold it back
					assert.NoError(r.t, errors.Join(w.Write(r.ctx, 0, labelledRecord("new*100")), w.Finish()))
				}()
			}
			synctest.Wait()
			for record, err := range next.gate.Records(r.ctx) {
				require.NoError(r.t, err)
				got[next.gate.Source()] = append(got[next.gate.Source()], r.labelOf(record))
			}
			for i, want := range channels {
				require.Equal(r.t, append(slices.Clip(want), "new*100"), got[i],
					"channel %d, restored %s with segments of %d", i, tr.Name, segmentSize)
			}
		}
	}
}
