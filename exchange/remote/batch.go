package remote

import (
	"net"

	"github.com/headrace/headrace/internal/channel"
)

const (
	// A batch takes no more data once it has batchBytes, and no more frames once
	// it lacks room for a speaker's step and a ping.
	batchBytes    = 512 << 10
	framesPerStep = 3
)

// A speaker has frames to send. Its fill adds at most framesPerStep each time
// the batch has room, and asks for another turn if more may follow.
type speaker interface{ fill(*batch) }

// A batch is the frames of one write.
type batch struct {
	*lanes
	header   []byte
	controls []byte      // the payloads that are not data
	payloads net.Buffers // the first is the header's place
	releases []release

	bytes     int64
	room      int64 // for data
	most      int64 // to write at a time
	lastPiece int64
	final     bool  // write nothing after it
	err       error // a speaker found the peer at fault
}

// A release is for the entries of a queue that a batch has the last of.
type release struct {
	queue   *channel.Queue
	entries int
}

func (b *batch) frames() int { return (len(b.header) - countSize) / descriptorSize }

func (b *batch) hasRoom() bool { return !b.final && b.frames()+framesPerStep < maxFrames }

func (b *batch) takesData() bool { return b.bytes < b.room }

func (b *batch) add(d descriptor, payloads ...[]byte) {
	for _, payload := range payloads {
		if len(payload) > 0 {
			d.length += uint32(len(payload))
			b.payloads = append(b.payloads, payload)
		}
	}
	b.header = d.append(b.header)
	b.bytes += int64(d.length)
}

// addControl adds a frame whose payload is what has been appended to b.controls to make controls.
func (b *batch) addControl(d descriptor, controls []byte) {
	b.add(d, controls[len(b.controls):])
	b.controls = controls
}

func (b *batch) addData(d descriptor, piece *channel.Piece) {
	start := len(b.controls)
	if piece.IsBare {
		b.controls = le.AppendUint32(b.controls, channel.Header(len(piece.Data), piece.Flags))
	}
	b.add(d, b.controls[start:], piece.Data)
	b.lastPiece = int64(piece.Size)
}

func (b *batch) releaseAfterWrite(q *channel.Queue) {
	if last := len(b.releases) - 1; last >= 0 && b.releases[last].queue == q {
		b.releases[last].entries++
	} else {
		b.releases = append(b.releases, release{q, 1})
	}
}

func (b *batch) reset() {
	for _, r := range b.releases {
		r.queue.Release(r.entries)
	}
	clear(b.releases)
	clear(b.payloads)
	*b = batch{
		lanes:    b.lanes,
		header:   append(b.header[:0], make([]byte, countSize)...),
		controls: b.controls[:0],
		payloads: append(b.payloads[:0], nil),
		releases: b.releases[:0],
	}
}

// farewell is the last speaker.
type farewell struct {
	turn      turn
	complaint string // empty for an orderly close
}

func (f *farewell) fill(b *batch) {
	b.addControl(descriptor{kind: kindGoodbye}, append(b.controls, f.complaint...))
	b.final = true
}
