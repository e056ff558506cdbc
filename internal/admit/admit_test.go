package admit

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type poolThat bool

func (p poolThat) IsAvailable() bool { return bool(p) }

func TestVerdicts(t *testing.T) {
	free, full, batched := Free(100), Free(100), Free(100)
	full.Full, batched.BufferSize = true, 30
	shut := Channel{Window: 200, BufferSize: 100, Room: 5, Shut: true}
	fits, overflows := Request{Size: 20, Used: 20, Capacity: 100}, Request{Size: 20, Used: 81, Capacity: 100}
	withLeave := func(r Request, overdraft int64) Request {
		r.Leave, r.Overdraft = true, overdraft
		return r
	}
	for name, c := range map[string]struct {
		Channel
		Request
		withBuffer, without Verdict
	}{
		"room in the segment":           {free, fits, Write, Write},
		"the segment's last bytes":      {free, Request{Size: 20, Used: 80, Capacity: 100}, Write, Write},
		"a new segment":                 {free, overflows, Open, WaitForSegment},
		"a new segment, with leave":     {free, withLeave(overflows, 0), Open, Open},
		"room at the cap":               {full, fits, Write, Write},
		"past the cap":                  {full, overflows, WaitForSegment, WaitForSegment},
		"past the cap, with leave":      {full, withLeave(overflows, 0), Open, Open},
		"a batch is due":                {batched, fits, Open, WaitForSegment},
		"a batch is due, with leave":    {batched, withLeave(fits, 0), Open, Write},
		"a first record over the batch": {batched, Request{Size: 90, Capacity: 100}, Write, Write},
		"a shut window":                 {shut, fits, WaitForWindow, WaitForWindow},
		"shut, with leave and room":     {shut, withLeave(fits, 0), Write, Write},
		"shut, within the overdraft":    {shut, withLeave(overflows, 15), Open, Open},
		"shut, past the overdraft":      {shut, withLeave(overflows, 14), WaitForWindow, WaitForWindow},
	} {
		assert.Equal(t, c.withBuffer, c.Decide(&c.Request, poolThat(true)), name)
		assert.Equal(t, c.without, c.Decide(&c.Request, poolThat(false)), name)
	}
}

func TestTightestOfSeveralChannelsCounts(t *testing.T) {
	c := Free(100)
	c.Tighten(&Channel{Window: 50, BufferSize: 90, Room: 40, Shut: true})
	c.Tighten(&Channel{Window: 70, BufferSize: 10, Room: -3, Full: true})
	c.Tighten(new(Free(100)))
	assert.Equal(t, Channel{Window: 50, BufferSize: 10, Room: -3, Shut: true, Full: true}, c)
}

func TestSegmentsHoldAWindowWhereverItStarts(t *testing.T) {
	for window, want := range map[int64]int{1: 2, 100: 2, 101: 3, 10_000: 7, NoWindow: 7} {
		assert.Equal(t, want, Limit{Window: window}.Segments(100, 7), window)
	}
}

// A writer goes by End and Decide, and its reader reports only whole grains.
func TestWriterKeepsToTheWindowAndIsNeverStuck(t *testing.T) {
	const segment = 256
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit := Limit{Window: 1 + random.Int64N(2000), BufferSize: 1 + random.IntN(segment)}
		var inFlight int64
		var used, end int
		for range 300 {
			r := Request{Size: 4 + random.IntN(1+random.IntN(segment-4)), Used: used, Capacity: segment, Leave: random.IntN(8) == 0, Overdraft: 100}
			size := int64(r.Size)
			if used+r.Size <= end {
				require.LessOrEqual(t, inFlight+size, limit.Window, "seed %d: written without asking", seed)
				used, inFlight = used+r.Size, inFlight+size
				continue
			}
			c := Channel{Limit: limit, Room: limit.Window - inFlight, Shut: !limit.Admits(inFlight, r.Size)}
			verdict, allowed := c.Decide(&r, poolThat(true)), size/4
			if verdict == WaitForWindow {
				grain := limit.Window / Grains
				require.Greater(t, inFlight, grain, "seed %d: it waits for a report that need not come", seed)
				inFlight, end = inFlight-grain-1-random.Int64N(inFlight-grain), 0
				continue
			}
			if r.Leave {
				allowed = max(allowed, r.Overdraft)
			}
			if excused := inFlight <= limit.Window/Grains || r.Leave && verdict == Write; !excused {
				require.LessOrEqual(t, inFlight+size, limit.Window+allowed, "seed %d", seed)
			}
			if verdict == Open {
				used = 0
			}
			end = c.End(used, segment, r.Size)
			used, inFlight = used+r.Size, inFlight+size
			require.LessOrEqual(t, max(used, end), segment, "seed %d", seed)
		}
	}
}
