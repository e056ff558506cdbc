package fifo_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/fifo"
)

func TestRingBehavesLikeASlice(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		var ring fifo.Ring[int]
		var want []int
		for i := range 100 {
			if len(want) == 0 || r.IntN(5) < 3 { // so that it grows while wrapped
				ring.Push(i)
				want = append(want, i)
			} else {
				require.Equal(t, want[0], ring.Pop())
				want = want[1:]
			}
			got := make([]int, ring.Len())
			for j := range got {
				got[j] = *ring.At(j)
			}
			require.Equal(t, want, got, "seed %d", seed)
		}
	}
}

func TestRingForgetsWhatItPopped(t *testing.T) {
	var ring fifo.Ring[*[64]byte]
	ring.Push(new([64]byte))
	popped := weak.Make(ring.Pop())
	runtime.GC()
	assert.Nil(t, popped.Value())
	runtime.KeepAlive(&ring)
}

func TestRosterBehavesLikeAListWithoutRepeats(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	var roster fifo.Roster[int]
	var want []int
	turns := make([]fifo.Turn[int], 6)
	for i := range turns {
		turns[i].Member = i
	}
	for range 5000 {
		switch member := r.IntN(len(turns)); r.IntN(4) {
		case 0:
			got, ok := roster.Pop()
			require.Equal(t, len(want) > 0, ok)
			if ok {
				require.Equal(t, want[0], got)
				want = want[1:]
			}
		case 1:
			roster.Remove(&turns[member])
			want = slices.DeleteFunc(want, func(m int) bool { return m == member })
		default:
			require.Equal(t, len(want) == 0, roster.Push(&turns[member]))
			if !slices.Contains(want, member) {
				want = append(want, member)
			}
		}
		require.Equal(t, len(want) == 0, roster.Empty())
	}
}

// A server that sleeps until a Push finds the roster empty must miss nobody.
func TestRosterLosesNoWakeUp(t *testing.T) {
	const members, rounds = 4, 2000
	var roster fifo.Roster[chan struct{}]
	wake := make(chan struct{}, members*rounds)
	var group sync.WaitGroup
	for range members {
		group.Go(func() {
			turn := fifo.Turn[chan struct{}]{Member: make(chan struct{})}
			for range rounds {
				if roster.Push(&turn) {
					wake <- struct{}{}
				}
				<-turn.Member
			}
		})
	}
	for served := 0; served < members*rounds; {
		if member, ok := roster.Pop(); ok {
			member <- struct{}{}
			served++
		} else {
			<-wake
		}
	}
	group.Wait()
	assert.True(t, roster.Empty())
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	var ring fifo.Ring[int]
	var roster fifo.Roster[int]
	var turn fifo.Turn[int]
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		for i := range 100 {
			ring.Push(i)
			ring.Pop()
			roster.Push(&turn)
			roster.Pop()
		}
	}))
}
