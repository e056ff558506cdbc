package credit

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newModel returns a gate that has made its first announcement.
func newModel(t *testing.T, channels, exclusive, capacity int) *model {
	m := &model{t: t, capacity: capacity}
	m.Allocator = NewAllocator(m, channels, exclusive, 8)
	for i := range channels {
		m.lanes = append(m.lanes, &lane{index: i})
	}
	m.Retry()
	for i := range channels {
		m.Read(i, &Reading{Window: math.MaxInt32})
		m.Announce(i)
	}
	return m
}

func (m *model) credits(channel int) int {
	credits, _, _ := m.Announce(channel)
	return credits
}

func TestOverrunsAreRefused(t *testing.T) {
	m := newModel(t, 1, 0, 8)
	m.State(0, Backlog{Buffers: 1}, false)
	_, _, err := m.Spend(0, true)
	require.ErrorIs(t, err, ErrOverrun, "credit that has not been announced")
	require.Equal(t, 1, m.credits(0))
	_, _, err = m.Spend(0, false)
	require.ErrorIs(t, err, ErrOverrun, "an open segment without exclusive buffers")
	require.ErrorIs(t, m.Yield(0, Yield{Credits: 2}), ErrOverrun)
	require.ErrorIs(t, m.Yield(0, Yield{Credits: -1}), ErrOverrun)

	var s Sender
	require.NoError(t, s.Grant(math.MaxInt32, Terms{Exclusive: 2}))
	require.ErrorIs(t, s.Grant(1, Terms{Exclusive: 2}), ErrOverrun)
	require.ErrorIs(t, s.Grant(0, Terms{Exclusive: 1}), ErrOverrun)
}

func TestChannelThatMayBeHeldBackTakesNoSharedBuffer(t *testing.T) {
	m := newModel(t, 1, 0, 8)
	m.Pause(0, true)
	m.State(0, Backlog{Buffers: 3}, false)
	assert.Zero(t, m.credits(0))
	m.Pause(0, false)
	assert.Equal(t, 3, m.credits(0))
}

func TestLooseCreditServesABegunRecordAndAFinishedWriter(t *testing.T) {
	m := newModel(t, 3, 0, 1)
	m.State(0, Backlog{Buffers: 1}, false)
	m.State(1, Backlog{Buffers: 5}, false)
	m.State(2, Backlog{Buffers: 5, Final: true}, false)
	require.Equal(t, []int{1, 0, 0}, []int{m.credits(0), m.credits(1), m.credits(2)})
	m.Read(1, &Reading{Window: math.MaxInt32, Assembling: true})
	m.Hurry(2, 4)
	assert.Equal(t, []int{1, 4}, []int{m.credits(1), m.credits(2)})
	_, buffered, err := m.Spend(1, true)
	require.NoError(t, err)
	assert.False(t, buffered)
}

func TestFlowIsTwiceWhatIsReadInARoundTripAndFades(t *testing.T) {
	const roundTrip = 100 * time.Millisecond
	var f flow
	now := time.Unix(0, 0)
	read := func(segments int, each time.Duration) {
		for range segments {
			now = now.Add(each)
			f.read(now, roundTrip)
		}
	}
	read(1000, time.Millisecond)
	assert.InDelta(t, 200, f.credit(), 20)
	read(100, roundTrip/2)
	assert.InDelta(t, 4, f.credit(), 2)
}
