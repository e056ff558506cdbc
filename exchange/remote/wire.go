package remote

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/internal/channel"
)

// This file turns frames into bytes and back. docs/wire-format.md describes them.

var le = binary.LittleEndian

const (
	countSize      = 4
	descriptorSize = 16
	maxFrames      = 64   // in one batch
	maxText        = 1024 // also bounds every other payload but data
)

type kind uint8

const (
	// From the end that reads a channel.
	kindRequest kind = iota + 1
	kindCredit
	kindClose
	// From the end that writes it.
	kindData
	kindBacklog
	kindYield
	kindMarker
	kindEnd
	kindFail
	// About the connection.
	kindGoodbye
)

const (
	flagLast = 1

	nameSize     = 12
	progressSize = 20
	markerSize   = 16
)

// payloads gives each kind's least and greatest payload, and its greatest flags.
var payloads = [...]struct {
	least, most uint32
	flags       uint8
}{
	kindRequest: {nameSize, nameSize + maxEdgeName, 0},
	kindCredit:  {progressSize, progressSize, 0},
	kindClose:   {0, maxText, reasonSuperseded},
	kindData:    {0, math.MaxUint32, flagLast},
	kindBacklog: {},
	kindYield:   {},
	kindMarker:  {markerSize, markerSize, uint8(channel.Cancel)},
	kindEnd:     {},
	kindFail:    {0, maxText, reasonSuperseded},
	kindGoodbye: {0, maxText, 0},
}

// A descriptor announces a frame. A batch has all its descriptors before any
// payload, so that the receiver can read the payloads straight into place.
type descriptor struct {
	kind    kind
	flags   uint8
	backlog uint16
	channel uint32
	length  uint32
	value   uint32
}

func (d descriptor) append(b []byte) []byte {
	b = le.AppendUint16(append(b, byte(d.kind), d.flags), d.backlog)
	return le.AppendUint32(le.AppendUint32(le.AppendUint32(b, d.channel), d.length), d.value)
}

func parseDescriptor(b []byte, segmentSize int) (descriptor, error) {
	d := descriptor{kind(b[0]), b[1], le.Uint16(b[2:]), le.Uint32(b[4:]), le.Uint32(b[8:]), le.Uint32(b[12:])}
	if d.kind < kindRequest || d.kind > kindGoodbye {
		return d, violation("unknown frame kind %d", d.kind)
	}
	allowed := payloads[d.kind]
	if d.kind == kindData {
		allowed.most = uint32(segmentSize)
	}
	switch {
	case d.length < allowed.least || d.length > allowed.most:
		return d, violation("frame of kind %d announces %d bytes, want %d to %d", d.kind, d.length, allowed.least, allowed.most)
	case d.flags > allowed.flags:
		return d, violation("frame of kind %d has flags %d", d.kind, d.flags)
	}
	return d, nil
}

func (d descriptor) withBacklog(backlog channel.Depth) descriptor {
	d.backlog, d.value = uint16(backlog.Buffers), uint32(min(backlog.Bytes, math.MaxUint32))
	return d
}

func (d descriptor) depth() channel.Depth {
	return channel.Depth{Buffers: int(d.backlog), Bytes: int64(d.value)}
}

func appendName(b []byte, n Name) []byte {
	for _, number := range [...]int{n.Producer, n.Consumer, n.Attempt} {
		b = le.AppendUint32(b, uint32(number))
	}
	return append(b, n.Edge...)
}

func parseName(b []byte) (Name, error) {
	number := func(at int) int { return int(int32(le.Uint32(b[at:]))) }
	name := Name{string(b[nameSize:]), number(0), number(4), number(8)}
	if err := name.validate(); err != nil {
		return name, violation("%v", err)
	}
	return name, nil
}

func appendProgress(b []byte, p channel.Progress) []byte {
	b = le.AppendUint64(le.AppendUint64(b, uint64(p.Consumed)), uint64(p.Limit.Window))
	return le.AppendUint32(b, uint32(p.Limit.BufferSize))
}

func parseProgress(b []byte, segmentSize int) (channel.Progress, error) {
	p := channel.Progress{
		Consumed: int64(le.Uint64(b)),
		Limit:    channel.Limit{Window: int64(le.Uint64(b[8:])), BufferSize: int(int32(le.Uint32(b[16:])))},
	}
	if p.Limit.Window < 1 || p.Limit.BufferSize < 1 || p.Limit.BufferSize > segmentSize {
		return p, violation("limit of %d bytes in buffers of %d", p.Limit.Window, p.Limit.BufferSize)
	}
	return p, nil
}

// A deadline travels as the time left, since the two clocks need not agree.
const noDeadline = -1

func appendMarker(b []byte, m *channel.Marker) []byte {
	left := time.Duration(noDeadline)
	if !m.Deadline.IsZero() {
		left = max(0, time.Until(m.Deadline))
	}
	return le.AppendUint64(le.AppendUint64(b, m.ID), uint64(left))
}

func parseMarker(flags uint8, b []byte) *channel.Marker {
	m := &channel.Marker{ID: le.Uint64(b), Kind: channel.Kind(flags)}
	if left := time.Duration(le.Uint64(b[8:])); left >= 0 {
		m.Deadline = time.Now().Add(left)
	}
	return m
}

// The flags of a close or fail frame say why the channel ended.
const (
	reasonComplete = iota
	reasonFailed
	reasonClosed
	reasonSuperseded
)

// reasonFor returns the flags and the payload that tell the peer of err.
func reasonFor(err error) (reason uint8, text string) {
	if peer, ok := err.(*exchange.PeerError); ok { //nolint:errorlint // only our own wrapping comes off
		err = peer.Cause
	}
	switch err {
	case exchange.ErrClosed: //nolint:errorlint // a wrapped one has more to say
		return reasonClosed, ""
	case ErrSuperseded:
		return reasonSuperseded, ""
	}
	return reasonFailed, clip(fmt.Sprint(err)) // which survives a nil pointer
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxText)], "") }

// peerFailure is the reverse of reasonFor. The peer's text is quoted, so that it
// stays text in a log.
func peerFailure(side string, reason uint8, text []byte) error {
	switch reason {
	case reasonClosed:
		return &exchange.PeerError{Side: side, Cause: exchange.ErrClosed}
	case reasonSuperseded:
		return &exchange.PeerError{Side: side, Cause: ErrSuperseded}
	}
	return &exchange.PeerError{Side: side, Cause: fmt.Errorf("%q", text)}
}
