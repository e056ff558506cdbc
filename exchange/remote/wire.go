package remote

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/headrace/headrace/internal/admit"
	"github.com/headrace/headrace/internal/align"
	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/credit"
	"github.com/headrace/headrace/internal/pace"
)

// This file turns frames into bytes and back. docs/wire-format.md describes them.

var le = binary.LittleEndian

const (
	countSize      = 4
	descriptorSize = 20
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
	kindPing
	kindPong

	// From here on, an end skips the kinds that it does not know.
	kindOptional = 128
)

const (
	flagLast, flagFinal      = 1, 2 // of data; a backlog has only the second
	flagStarted, flagHurried = 1, 2 // of credit
	flagIdle                 = 1    // of a yield

	nameSize   = 16
	grantSize  = 48
	markerSize = 16
	pongSize   = 24
)

type allowed struct {
	least, most uint32 // bytes of payload
	flags       uint8  // the greatest
}

var kinds = [...]allowed{
	kindRequest: {nameSize, nameSize + maxEdgeName, 0},
	kindCredit:  {grantSize, grantSize, flagStarted | flagHurried},
	kindClose:   {0, maxText, reasonFlags},
	kindData:    {0, math.MaxUint32, flagLast | flagFinal},
	kindBacklog: {0, 0, flagFinal},
	kindYield:   {0, 0, flagIdle},
	kindMarker:  {markerSize, markerSize, uint8(align.Cancel)},
	kindEnd:     {},
	kindFail:    {0, maxText, reasonFlags},
	kindGoodbye: {0, maxText, 0},
	kindPing:    {},
	kindPong:    {pongSize, pongSize, 0},
}

// A descriptor announces a frame. A batch has all its descriptors before any
// payload, so that the receiver can read the payloads straight into place.
type descriptor struct {
	kind         kind
	flags        uint8
	backlog      uint16
	channel      uint32
	length       uint32
	value, extra uint32
}

func (d *descriptor) append(b []byte) []byte {
	b = le.AppendUint16(append(b, byte(d.kind), d.flags), d.backlog)
	return appendWords(b, d.channel, d.length, d.value, d.extra)
}

func appendWords(b []byte, words ...uint32) []byte {
	for _, word := range words {
		b = le.AppendUint32(b, word)
	}
	return b
}

func appendLongs(b []byte, longs ...int64) []byte {
	for _, long := range longs {
		b = le.AppendUint64(b, uint64(long))
	}
	return b
}

// word returns a u32 that must be under 2^31, and otherwise a negative number.
func word(b []byte, at int) int   { return int(int32(le.Uint32(b[at:]))) }
func long(b []byte, at int) int64 { return int64(le.Uint64(b[at:])) }

func parseDescriptor(b []byte, segmentSize int) (descriptor, error) {
	d := descriptor{kind(b[0]), b[1], le.Uint16(b[2:]), le.Uint32(b[4:]), le.Uint32(b[8:]), le.Uint32(b[12:]), le.Uint32(b[16:])}
	limits := allowed{0, maxText, math.MaxUint8}
	switch {
	case d.kind >= kindOptional:
	case d.kind < kindRequest || int(d.kind) >= len(kinds):
		return d, violation("unknown frame kind %d", d.kind)
	default:
		limits = kinds[d.kind]
	}
	if d.kind == kindData {
		limits.most = uint32(segmentSize)
	}
	switch {
	case d.length < limits.least || d.length > limits.most:
		return d, violation("frame of kind %d announces %d bytes, want %d to %d", d.kind, d.length, limits.least, limits.most)
	case d.flags > limits.flags:
		return d, violation("frame of kind %d has flags %d", d.kind, d.flags)
	}
	return d, nil
}

func flagIf(set bool, flag uint8) uint8 {
	if set {
		return flag
	}
	return 0
}

func (d descriptor) withBacklog(backlog credit.Backlog) descriptor {
	d.backlog, d.value = uint16(backlog.Buffers), uint32(min(backlog.Bytes, math.MaxUint32))
	d.flags |= flagIf(backlog.Final, flagFinal)
	return d
}

func (d *descriptor) statedBacklog() credit.Backlog {
	return credit.Backlog{Buffers: int(d.backlog), Bytes: int64(d.value), Final: d.flags&flagFinal != 0}
}

func appendName(b []byte, n Name) []byte {
	return append(appendWords(b, uint32(n.Producer), uint32(n.Consumer), uint32(n.Attempt), uint32(n.ConsumerAttempt)), n.Edge...)
}

func parseName(b []byte) (Name, error) {
	name := Name{string(b[nameSize:]), word(b, 0), word(b, 4), word(b, 8), word(b, 12)}
	if err := name.validate(); err != nil {
		return name, violation("%v", err)
	}
	return name, nil
}

func (b *batch) addGrant(id uint32, g *channel.Grant) {
	p := &g.Progress
	payload := appendLongs(b.controls, p.Consumed, p.Limit.Window, p.Restored, int64(p.Checkpoint))
	payload = appendWords(payload, uint32(p.Limit.BufferSize), uint32(g.Terms.Exclusive), uint32(g.Terms.Keep), uint32(g.Terms.InFlight))
	flags := flagIf(p.Started, flagStarted) | flagIf(p.Hurried, flagHurried)
	b.addControl(descriptor{kind: kindCredit, flags: flags, channel: id, value: uint32(g.Credits)}, payload)
}

func parseGrant(d *descriptor, b []byte, segmentSize int) (channel.Grant, error) {
	g := channel.Grant{
		Credits: int(int32(d.value)),
		Terms:   credit.Terms{Exclusive: word(b, 36), Keep: word(b, 40), InFlight: word(b, 44)},
		Progress: channel.Progress{
			Consumed: long(b, 0), Restored: long(b, 16), Checkpoint: uint64(long(b, 24)),
			Limit:   admit.Limit{Window: long(b, 8), BufferSize: word(b, 32)},
			Started: d.flags&flagStarted != 0, Hurried: d.flags&flagHurried != 0,
		},
	}
	switch limit := g.Progress.Limit; {
	case limit.Window < 1 || limit.BufferSize < 1 || limit.BufferSize > segmentSize:
		return g, violation("limit of %d bytes in buffers of %d", limit.Window, limit.BufferSize)
	case min(g.Credits, g.Terms.Exclusive, g.Terms.Keep, g.Terms.InFlight) < 0 || uint64(g.Progress.Restored) > math.MaxInt64/2:
		return g, violation("channel %d: more credit or restored data than any pool holds", d.channel)
	}
	return g, nil
}

// A deadline travels as the time left, since the two clocks need not agree.
const noDeadline = -1

func appendMarker(b []byte, m *align.Marker) []byte {
	left := time.Duration(noDeadline)
	if !m.Deadline.IsZero() {
		left = max(0, time.Until(m.Deadline))
	}
	return appendLongs(b, int64(m.ID), int64(left))
}

func parseMarker(flags uint8, b []byte) *align.Marker {
	m := &align.Marker{ID: uint64(long(b, 0)), Kind: align.Kind(flags)}
	if left := time.Duration(long(b, 8)); left >= 0 {
		m.Deadline = time.Now().Add(left)
	}
	return m
}

func (b *batch) addPong(p pace.Pong) {
	b.addControl(descriptor{kind: kindPong, value: p.Ping}, appendLongs(b.controls, p.Received, int64(p.ArrivedAt), int64(p.Held)))
}

func parsePong(d *descriptor, b []byte) pace.Pong {
	return pace.Pong{Ping: d.value, Received: long(b, 0), ArrivedAt: time.Duration(long(b, 8)), Held: time.Duration(long(b, 16))}
}
