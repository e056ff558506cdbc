package spill

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/fifo"
	"github.com/headrace/headrace/internal/signal"
)

// piecesPerTurn bounds what is taken from one queue at a time.
const piecesPerTurn = 32

// A drain is the goroutine that empties a writer's queues into its partition.
type drain struct {
	partition *Partition
	outlets   []outlet
	ready     fifo.Roster[*outlet]
	wake      chan struct{}

	layout layout
	batch  batch
	pieces []channel.Piece
	open   int // outlets whose stream has not ended
}

// An outlet is the consumer of one queue.
type outlet struct {
	drain  *drain
	target int
	queue  *channel.Queue
	turn   fifo.Turn[*outlet]

	begun []byte // what flushes have handed over of a segment that is not sealed
	ended bool
}

func (o *outlet) Ready() {
	if o.drain.ready.Push(&o.turn) {
		signal.Nudge(o.drain.wake)
	}
}

func (o *outlet) Urgent() { o.Ready() }

func newDrain(p *Partition, w *exchange.Writer, file *os.File) *drain {
	d := &drain{partition: p, outlets: make([]outlet, p.targets), wake: make(chan struct{}, 1), open: p.targets}
	d.layout = layout{leastRoom: 8 * int64(p.segmentSize), targets: make([]placed, p.targets)}
	d.batch.file, d.batch.store = file, p.store
	for i := range d.outlets {
		o := &d.outlets[i]
		o.drain, o.target, o.queue, o.turn.Member = d, i, (*channel.Queue)(w.Channel(i)), o
		_ = o.queue.Claim() // nobody else has seen the writer
		o.queue.Attach(o, false)
	}
	return d
}

// run lets the writer's Wait return only once the partition is complete, or gone.
func (d *drain) run() {
	p := d.partition
	defer close(p.written)
	err := d.empty()
	if closing := d.batch.file.Close(); err == nil && closing != nil {
		err = writeError(closing)
	}
	p.store.openFiles.Dec()
	p.mu.Lock()
	if p.drain, p.bytes = nil, d.batch.total; err == nil {
		p.index = d.layout.index()
	}
	p.mu.Unlock()
	if err == nil {
		d.terminate(io.EOF)
		return
	}
	p.end(err)
	_ = p.removal() // Remove reports it
	d.terminate(err)
}

func writeError(err error) error {
	return fmt.Errorf("cannot write to the spill folder (spill.Config.Folders): %w", err)
}

func (d *drain) terminate(cause error) {
	for i := range d.outlets {
		d.outlets[i].queue.Terminate(cause)
	}
}

func (d *drain) empty() error {
	for d.open > 0 {
		if o, ok := d.ready.Pop(); ok {
			if err := d.serve(o); err != nil {
				return err
			}
		} else if !d.batch.isEmpty() {
			if err := d.batch.write(); err != nil {
				return err
			}
		} else {
			<-d.wake
		}
	}
	return d.batch.write()
}

// serve adds the sealed segments of one queue to the batch.
func (d *drain) serve(o *outlet) error {
	defer func() { clear(d.pieces); d.pieces = d.pieces[:0] }()
	if err := d.take(o); err != nil {
		return err
	}
	var rest int64
	for i := range d.pieces {
		rest += blockSize(&d.pieces[i])
	}
	for i := range d.pieces {
		piece := &d.pieces[i]
		if size := blockSize(piece); size > 0 {
			var known int64
			if o.ended {
				known, rest = rest, rest-size
			}
			offset, begins := d.layout.place(o.target, size, known)
			h, err := d.batch.add(offset, piece, d.partition.salt)
			if err != nil {
				return err
			}
			if begins != nil {
				begins.first = *h
			}
		}
		d.batch.releaseAfterWrite(o.queue, piece)
	}
	return nil
}

func blockSize(piece *channel.Piece) int64 {
	if piece.Size == 0 {
		return 0
	}
	return headerSize + int64(piece.Size)
}

// take collects whole segments, and the pieces of large records.
func (d *drain) take(o *outlet) error {
	var item channel.Item
	for len(d.pieces) < piecesPerTurn {
		switch o.queue.Take(channel.Segments, &item); {
		case item.IsBare:
			d.pieces = append(d.pieces, item.Piece)
		case !item.IsZero():
			if o.begun == nil {
				o.begun = item.Data
			} else {
				o.begun = o.begun[:len(o.begun)+len(item.Data)] // they are neighbours in one segment
			}
			if item.Last {
				item.Data, item.Size, o.begun = o.begun, len(o.begun), nil
				d.pieces = append(d.pieces, item.Piece)
			}
		case item.Marker != nil:
			if item.Overtaking != nil {
				item.Overtaking.SaveAtReader() // so that the writer's snapshot is complete, and empty
			}
			o.queue.Resume()
		case errors.Is(item.Err, io.EOF):
			if !o.ended {
				o.ended = true
				d.open--
			}
			return nil
		default:
			return item.Err
		}
	}
	o.Ready()
	return nil
}
