package signal

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestNudgesLeaveOneToken(t *testing.T) {
	c := make(chan struct{}, 1)
	assert.False(t, Poll(c))
	Nudge(c)
	Nudge(c)
	assert.True(t, Poll(c))
	assert.False(t, Poll(c))
}

func TestNowStaysReady(t *testing.T) {
	assert.True(t, Poll(Now))
	assert.True(t, Poll(Now))
}

func TestWaitTakesTheToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, ctx := range []context.Context{t.Context(), context.WithoutCancel(t.Context())} {
			c, start := make(chan struct{}, 1), time.Now()
			time.AfterFunc(time.Hour, func() { Nudge(c) })
			assert.NoError(t, Wait(ctx, c))
			assert.Equal(t, time.Hour, time.Since(start))
			assert.False(t, Poll(c))
		}
	})
}

func TestFailedWaitGivesTheCauseAndTakesNoToken(t *testing.T) {
	cause := errors.New("stopped")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	c := make(chan struct{}, 1)
	assert.Equal(t, cause, Wait(ctx, c))
	for range 100 {
		Nudge(c)
		err := Wait(ctx, c)
		assert.Equal(t, err != nil, Poll(c))
	}
}
