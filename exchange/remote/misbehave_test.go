package remote_test

import (
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

func announce(f frame, length uint32) []byte { return append(words(1), f.descriptor(length)...) }

// In these scripts the real end reads channels 0 and 1 with 2 credits each, and offers stream(0).
var violations = []struct {
	name, complaint string
	script          []byte
}{
	{"text", "frames, want at most 64", []byte("GET / HTTP/1.1\r\n\r\n")},
	{"65 frames", "announces 65 frames", words(65)},
	{"kind 0", "unknown frame kind 0", batch(frame{})},
	{"kind 13", "unknown frame kind 13", batch(frame{Kind: 13})},
	{"huge optional frame", "announces 1025 bytes", announce(frame{Kind: 200}, 1025)},

	{"huge data", "announces 4294967295 bytes, want 0 to 64", announce(frame{Kind: kindData}, math.MaxUint32)},
	{"data over a segment", "announces 65 bytes", announce(frame{Kind: kindData}, 65)},
	{"huge name", "announces 272 bytes, want 16 to 271", announce(frame{Kind: kindRequest}, 272)},
	{"short name", "announces 15 bytes", announce(frame{Kind: kindRequest}, 15)},
	{"huge close", "announces 1025 bytes", announce(frame{Kind: kindClose}, 1025)},
	{"huge fail", "announces 2147483648 bytes", announce(frame{Kind: kindFail}, 1<<31)},
	{"huge goodbye", "announces 1025 bytes", announce(frame{Kind: kindGoodbye}, 1025)},
	{"short credit", "announces 47 bytes", announce(frame{Kind: kindCredit}, 47)},
	{"short pong", "announces 23 bytes", announce(frame{Kind: kindPong}, 23)},
	{"pong for bytes never sent", "reported received", batch(frame{Kind: kindPong, Payload: string(longs(1<<20, 0, 0))})},
	{"short marker", "announces 15 bytes", announce(frame{Kind: kindMarker}, 15)},
	{"end with a payload", "announces 1 bytes", announce(frame{Kind: kindEnd}, 1)},
	{"data flags", "has flags 4", batch(data(0, 4, "a"))},
	{"marker flags", "has flags 4", batch(marker(0, 4, 1, -1))},
	{"fail flags", "has flags 16", batch(frame{Kind: kindFail, Flags: 16})},

	{"overrun in a batch", "credit overrun", batch(data(0, last, "a"), data(0, last, "b"), data(0, last, "c"))},
	{"overrun over batches", "credit overrun", slices.Repeat(batch(data(0, last, "a")), 3)},
	{"overrun by empty segments", "credit overrun", slices.Repeat(batch(frame{Kind: kindData, Flags: last}), 3)},
	{"overrun of an open segment", "credit overrun", slices.Concat(batch(data(0, 0, fullRecord[1:])), batch(data(0, last, "")))},
	{"overrun after a yield", "credit overrun", slices.Concat(batch(data(0, last, "a")), batch(frame{Kind: kindYield, Value: 2}))},
	{"huge yield", "credit overrun", batch(frame{Kind: kindYield, Value: math.MaxUint32})},
	{"data nobody asked for", "channel 2, which was never requested", batch(data(2, last, "a"))},
	{"end nobody asked for", "channel 4294967295, which was never requested", batch(frame{Kind: kindEnd, Channel: math.MaxUint32})},
	{"end inside a segment", "ends inside a segment", batch(data(0, 0, "a"), frame{Kind: kindEnd})},
	{"data after the end", "goes on after its end", batch(frame{Kind: kindEnd}, data(0, 0, "a"), data(1, last, "b"))},
	{"two ends", "goes on after its end", batch(frame{Kind: kindEnd}, frame{Kind: kindEnd})},

	{"credit without a request", "channel 0, which is not open", batch(credit(1))},
	{"close without a request", "channel 7, which is not open", batch(frame{Kind: kindClose, Flags: 2, Channel: 7})},
	{"credit after close", "which is not open", batch(request(0, stream(1)), frame{Kind: kindClose, Flags: 2}, credit(1))},
	{"one number twice", "requested twice", batch(request(0, stream(0)), request(0, stream(1)))},
	{"negative name", "numbers from 0 to 2147483647", batch(request(0, attempt(-1)))},
	{"endless credit", "more credit than any pool holds", batch(request(0, stream(1)), credit(math.MaxInt32), credit(1))},
	{"fewer exclusive buffers", "fewer exclusive buffers", batch(request(0, stream(1)), terms(2).frame(0, 1), terms(1).frame(0, 1))},
	{"restored less than nothing", "restored data", batch(request(0, stream(1)), grant{Window: 1, BufferSize: 1, Restored: -1}.frame(0, 0))},
	{"read more than was sent", "1 bytes reported read, of 0 sent", batch(request(0, stream(0)), progress(0, 1, 1, 1))},
	{"read less than nothing", "-1 bytes reported read", batch(request(0, stream(0)), progress(0, -1, 1, 1))},
	{"no window", "limit of 0 bytes", batch(request(0, stream(0)), progress(0, 0, 0, 1))},
	{"no buffer size", "in buffers of 0", batch(request(0, stream(0)), progress(0, 0, 1, 0))},
	{"buffers over a segment", "in buffers of 65", batch(request(0, stream(0)), progress(0, 0, 1, 65))},
	{"complete too early", "complete before its end", batch(request(0, stream(0)), frame{Kind: kindClose})},
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestViolationEndsTheConnectionAtOnce(t *testing.T) {
	for _, v := range violations {
		bubble(t, v.name, func(t *testing.T) {
			p := newPeer(t)
			g, w := p.gate(streams(2)...), p.offer(stream(0), "a")
			start := time.Now()
			require.Less(t, allocatedBy(func() { p.write(v.script) }), uint64(1<<20))
			p.requireComplaint(v.complaint)
			require.Zero(t, time.Since(start))

			require.ErrorIs(t, readError(t, g), remote.ErrProtocol)
			require.ErrorIs(t, wait(t, w), remote.ErrProtocol)
			require.Zero(t, p.budget.Stats().InUse)
		})
	}
}

func TestCreditCannotBeUsedBeforeItIsAnnounced(t *testing.T) {
	for name, f := range map[string]frame{"spent": data(0, last, "a"), "yielded": {Kind: kindYield, Value: 1}} {
		bubble(t, name, func(t *testing.T) {
			p := newPeer(t)
			g := p.gate(stream(0))
			p.send(backlog(0, 10))
			require.Equal(t, map[uint32]int{0: 10}, p.granted())
			p.send(slices.Repeat([]frame{data(0, last, "a").withBacklog(10)}, 10)...)
			for range 2 { // frees one buffer, too few to announce
				_, err := g.TryRead()
				require.NoError(t, err)
				require.Empty(t, p.granted())
			}
			require.Equal(t, 10, g.Stats().Pool.InUse)
			p.send(f)
			p.requireComplaint("credit overrun")
		})
	}
}

func TestProgressCannotGoBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		p.offer(stream(0), "a")
		p.send(request(0, stream(0)), credit(1))
		p.send(progress(0, 5, 1, 1))
		require.NoError(t, p.Err())
		p.send(progress(0, 4, 1, 1))
		p.requireComplaint("4 bytes reported read, of 5 sent")
	})
}

func TestOpenSegmentNeedsAnExclusiveBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		p.sizedGate(pool.Sizing{Floating: 1, RequiredMax: 1}, stream(0))
		p.send(backlog(0, 1))
		require.Equal(t, map[uint32]int{0: 1}, p.granted())
		p.send(data(0, 0, "a"))
		p.requireComplaint("credit overrun")
	})
}

func TestGarbageInsideASegmentIsThePeersFault(t *testing.T) {
	for name, payload := range map[string]string{
		"half a header":         "ab",
		"length past the end":   fragment("abcdef", 0)[:8],
		"huge length":           "\xf8\xff\xff\xff",
		"rest without a start":  fragment("a", 2),
		"after a proper record": fragment("a", 0) + "b",
	} {
		bubble(t, name, func(t *testing.T) {
			p := newPeer(t)
			g := p.gate(stream(0))
			p.send(frame{Kind: kindData, Flags: last, Payload: payload})
			require.ErrorContains(t, readError(t, g), "malformed record framing")
			p.requireComplaint("attempt 0: malformed record framing")
		})
	}
}

func TestEndlessRecordStopsAtMaxRecordSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		config := exchange.DefaultConfig()
		config.MaxRecordSize = 10 * len(fullRecord)
		g := p.configuredGate(config, stream(0))
		for flags := range uint32(10) {
			p.send(frame{Kind: kindData, Flags: last, Payload: fragment(fullRecord, 1|min(flags, 1)<<1)})
			require.Empty(t, drain(t, g))
		}
		p.send(frame{Kind: kindData, Flags: last, Payload: fragment("x", 3)})
		require.ErrorIs(t, readError(t, g), exchange.ErrRecordTooLarge)
		require.Contains(t, only(kindClose, p.heard())[0].Payload, "MaxRecordSize")
	})
}

func TestChannelsWithoutEnd(t *testing.T) {
	const limit = 4096
	config := remote.DefaultConfig()
	config.MaxChannels = limit
	name := func(i uint32) remote.Name { return remote.Name{Edge: strings.Repeat("n", 255), Producer: int(i)} }
	flood := func(t *testing.T, n uint32, open func(i uint32) []frame) *peer {
		p := newDeafPeer(t, config, usualHello()).listen()
		before := liveHeap()
		var frames []frame
		for i := range n {
			if frames = append(frames, open(i)...); len(frames) == 64 {
				p.send(frames...)
				frames = nil
			}
		}
		require.NoError(t, p.Err())
		require.Less(t, liveHeap()-before, int64(limit<<10+1<<20), "1 KiB each, and 1 MiB of reasons")
		return p
	}
	bubble(t, "requested", func(t *testing.T) {
		p := flood(t, limit, func(i uint32) []frame { return []frame{request(i, name(i))} })
		p.send(request(limit, name(limit)))
		p.requireComplaint("more than 4096 channels requested at once")
	})
	bubble(t, "closed before their offer", func(t *testing.T) {
		flood(t, 4*limit, func(i uint32) []frame {
			return []frame{request(i, name(i)), {Kind: kindClose, Flags: 1, Channel: i, Payload: strings.Repeat("\x00", 1024)}}
		})
	})
}

func TestOptionalFramesAreSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		g := p.gate(stream(0))
		p.send(frame{Kind: 128, Flags: 255, Channel: 9, Payload: "later"}, data(0, last, "a"), frame{Kind: 255}, frame{Kind: kindEnd})
		requireStream(t, g, "a")
	})
}

func TestFloodsLeaveNothingBehind(t *testing.T) {
	for name, flood := range map[string]func(i uint32) []frame{
		"requests that are refused": func(i uint32) []frame {
			return []frame{request(i+1, attempt(0)), {Kind: kindClose, Flags: 2, Channel: i + 1}}
		},
		"attempts": func(i uint32) []frame {
			return []frame{request(i+1, attempt(int(i)+2)), {Kind: kindClose, Flags: 2, Channel: i + 1}}
		},
		"markers":             func(i uint32) []frame { return []frame{marker(0, 0, uint64(i)+1, time.Hour), marker(0, 3, 1, -1)} },
		"credit and backlog":  func(i uint32) []frame { return []frame{credit(1), backlog(0, uint16(i))} },
		"empty data":          func(uint32) []frame { return []frame{{Kind: kindData}, {Kind: kindYield}} },
		"data after we close": func(uint32) []frame { return []frame{data(1, last, fullRecord), data(1, 0, fullRecord)} },
	} {
		bubble(t, name, func(t *testing.T) {
			p := newDeafPeer(t, remote.DefaultConfig(), usualHello())
			p.gate(stream(0))
			p.gate(stream(1)).Close()
			p.send(request(0, attempt(1)))
			before := liveHeap()
			for i := uint32(0); i < 8192; {
				var frames []frame
				for ; len(frames) < 64; i++ {
					frames = append(frames, flood(i)...)
				}
				p.send(frames...)
			}
			require.NoError(t, p.Err())
			require.Less(t, liveHeap()-before, int64(512<<10))
		})
	}
}

func TestComplaintDoesNotWaitForADeafPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newDeafPeer(t, remote.DefaultConfig(), usualHello())
		g, start := p.gate(stream(0)), time.Now()
		p.write(words(65))
		require.ErrorIs(t, readError(t, g), remote.ErrProtocol)
		require.Zero(t, time.Since(start))
		<-p.Done()
		require.Equal(t, time.Second, time.Since(start))
	})
}

func TestPeersWordsStayText(t *testing.T) {
	const text, quoted = "a\nb\x1b[2J\xff", `"a\nb\x1b[2J\xff"`
	synctest.Test(t, func(t *testing.T) {
		p := newPeer(t)
		g, w := p.gate(stream(0)), p.offer(stream(0))
		p.send(request(0, stream(0)),
			frame{Kind: kindClose, Flags: 1, Payload: text}, frame{Kind: kindFail, Flags: 1, Payload: text},
			frame{Kind: kindGoodbye, Payload: text})
		require.ErrorContains(t, readError(t, g), quoted)
		require.ErrorContains(t, wait(t, w), quoted)
		require.ErrorContains(t, p.Err(), quoted)
	})
}
