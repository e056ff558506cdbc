package align

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var deadline = time.Unix(100, 0)

// play gives an aligner one event, such as "aligned 1 0" for checkpoint 1 on channel 0, and describes the actions.
func play(a *Aligner, event string) string {
	var verb string
	var id, channel int
	_, _ = fmt.Sscan(event, &verb, &id, &channel) // some events have fewer numbers
	m := Marker{ID: uint64(id), Kind: map[string]Kind{"counted": Counted, "unaligned": Unaligned, "cancel": Cancel}[strings.TrimPrefix(verb, "trigger-")]}
	var actions []Action
	switch verb {
	case "end":
		actions = a.End(id)
	case "copied":
		actions = a.CopiedToEnd(id)
	case "time":
		actions = a.Expire(time.Unix(int64(id), 0))
	case "give-up":
		actions = a.GiveUp(m.ID)
	case "trigger-aligned", "trigger-unaligned":
		actions = a.Trigger(m)
	case "timed":
		m.Deadline = deadline
		fallthrough
	default:
		actions = a.Marker(channel, m, m.Kind == Unaligned)
	}
	var words []string
	for _, action := range actions {
		number := action.Channel
		if action.Step <= Abort {
			number = int(action.ID)
		}
		words = append(words, fmt.Sprint([]string{"report", "complete", "abort", "unread", "overtaken", "resume"}[action.Step], " ", number))
	}
	return strings.Join(words, ", ")
}

func TestScripts(t *testing.T) {
	for name, script := range map[string][]string{
		"aligned":  {"aligned 1 0:", "aligned 1 1:report 1, complete 1, resume 0, resume 1, resume 1", "aligned 1 0:resume 0"},
		"an end":   {"aligned 1 0:", "end 1:report 1, complete 1, resume 0"},
		"counted":  {"counted 1 0:resume 0", "counted 2 0:resume 0", "counted 2 1:abort 1, report 2, complete 2, resume 1"},
		"a newer":  {"aligned 1 0:", "aligned 2 1:abort 1, resume 0", "end 0:report 2, complete 2, resume 1"},
		"a cancel": {"aligned 1 0:", "cancel 1 1:abort 1, resume 0, resume 1", "aligned 1 1:resume 1", "cancel 2 0:abort 2, resume 0"},
		"unaligned": {
			"unaligned 1 0:report 1, unread 0, unread 1, overtaken 0, resume 0", "unaligned 1 1:overtaken 1, complete 1, resume 1",
			"give-up 1:abort 1",
		},
		"a deadline": {"timed 1 0:", "time 99:", "time 100:report 1, resume 0, unread 1", "time 101:", "timed 1 1:complete 1, resume 1"},
		"triggers": {
			"trigger-unaligned 1:report 1, unread 0, unread 1", "trigger-aligned 1:", "copied 0:", "end 0:", "end 1:complete 1",
			"trigger-aligned 2:report 2, complete 2",
		},
	} {
		a := New(2)
		for _, line := range script {
			event, want, _ := strings.Cut(line, ":")
			assert.Equal(t, want, play(&a, event), "%s: %s", name, event)
			a.check()
		}
	}
}

func TestOldestOfTooManyCountedCheckpointsIsAborted(t *testing.T) {
	a := New(2)
	for id := range MaxPending {
		require.Equal(t, "resume 0", play(&a, fmt.Sprint("counted ", id+1, " 0")))
	}
	assert.Equal(t, "abort 1, resume 0", play(&a, fmt.Sprint("counted ", MaxPending+1, " 0")))
}

// A gate is a model of one, whose channels hold only markers.
type gate struct {
	Aligner
	t       *testing.T
	streams [][]Marker
	held    []bool   // since a marker, until Resume
	last    []uint64 // the barrier that each channel has delivered
	filling uint64   // the checkpoint whose snapshot is open
	told    map[uint64]Step
	newest  uint64 // that was reported
}

func (g *gate) apply(actions []Action) {
	for _, action := range actions {
		switch id := action.ID; action.Step {
		case Report:
			require.Zero(g.t, g.filling, "two snapshots are open")
			require.Greater(g.t, id, g.newest)
			require.NotContains(g.t, g.told, id)
			for i, last := range g.last {
				require.True(g.t, action.Kind != Aligned || last == id || g.Ended(i), "channel %d is not at barrier %d", i, id)
			}
			g.filling, g.newest = id, id
		case Complete:
			require.Equal(g.t, g.filling, id)
			for i, last := range g.last {
				require.True(g.t, last >= id || g.Ended(i), "channel %d has yet to deliver barrier %d", i, id)
			}
			fallthrough
		case Abort:
			require.NotContains(g.t, g.told, id)
			if g.told[id] = action.Step; g.filling == id {
				g.filling = 0
			}
		case CopyUnread, CopyOvertaken:
			require.Equal(g.t, g.filling, id)
		case Resume:
			g.held[action.Channel] = false
		}
	}
	g.check()
	for i, held := range g.held {
		require.Equal(g.t, held, g.Paused(i))
	}
}

// Writers skip and cancel some checkpoints, and finish at any time.
func TestRandomStreamsNeverDeadlockAndTellOfEachCheckpointOnce(t *testing.T) {
	const checkpoints = 6
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		n, spoilt := 1+random.IntN(4), seed%4 > 0
		g := &gate{Aligner: New(n), t: t, streams: make([][]Marker, n), held: make([]bool, n), last: make([]uint64, n), told: map[uint64]Step{}}
		for id := range uint64(checkpoints) {
			m := Marker{ID: id + 1}
			if spoilt {
				m.Kind, m.Deadline = Kind(random.IntN(3)), []time.Time{{}, deadline}[random.IntN(2)]
			}
			for i := range g.streams {
				if !spoilt || random.IntN(6) > 0 {
					g.streams[i] = append(g.streams[i], m)
				}
				if spoilt && random.IntN(12) == 0 {
					g.streams[i] = append(g.streams[i], Marker{ID: m.ID, Kind: Cancel})
				}
			}
		}
		for g.Open() > 0 {
			var readable []int
			for i := range n {
				if !g.held[i] && !g.Ended(i) {
					readable = append(readable, i)
				}
			}
			require.NotEmpty(t, readable, "seed %d: every channel is held back", seed)
			switch i := readable[random.IntN(len(readable))]; {
			case random.IntN(10) == 0:
				g.apply(g.Expire(deadline))
			case len(g.streams[i]) == 0:
				g.apply(g.End(i))
			default:
				m := g.streams[i][0]
				if g.streams[i], g.held[i] = g.streams[i][1:], true; m.Kind != Cancel {
					g.last[i] = m.ID
				}
				g.apply(g.Marker(i, m, m.Kind == Unaligned || m.Kind == Aligned && !m.Deadline.IsZero() && random.IntN(4) == 0))
			}
		}
		require.False(t, g.Pending(), "seed %d", seed)
		require.Zero(t, g.filling, "seed %d", seed)
		for id := uint64(1); !spoilt && id <= checkpoints; id++ {
			require.Equal(t, Complete, g.told[id], "seed %d", seed)
		}
	}
}
