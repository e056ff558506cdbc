package pool_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/invariants"
	"github.com/headrace/headrace/pool"
)

// In a long stress, the next event hides a lost wake-up or an unpaid debt. These
// tests race two calls, and look at the pool when nothing more is going to happen.

// race runs both functions at nearly the same instant, with an offset that the round sets.
func race(round int, first, second func()) {
	var arrived, spins atomic.Int32
	run := func(f func(), delay int) {
		arrived.Add(1)
		for i := 1; arrived.Load() < 2; i++ {
			if i%4096 == 0 {
				runtime.Gosched()
			}
		}
		for range delay {
			spins.Load()
		}
		f()
	}
	offset := round*37%1024 - 512
	var group sync.WaitGroup
	group.Go(func() { run(first, offset) })
	run(second, -offset)
	group.Wait()
}

// inRounds runs a race many times. A wait that nothing ends runs into ctx's deadline.
func inRounds(t *testing.T, play func(ctx context.Context, t *testing.T, round int)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		rounds := 2000
		if invariants.Enabled {
			rounds = 300 // a round costs ten times as much
		}
		for round := 0; round < rounds && !t.Failed(); round++ {
			play(ctx, t, round)
		}
	})
}

// wait returns a function that waits for a buffer, with Get or Available by turns.
func wait(ctx context.Context, t *testing.T, round int, local *pool.Local, want error) func() {
	return func() {
		if round%2 == 0 {
			_, err := local.Get(ctx)
			assert.ErrorIs(t, err, want)
			return
		}
		select {
		case <-local.Available():
		case <-ctx.Done():
			t.Error("Available was never ready")
		}
	}
}

// warmPool returns a pool whose buffers are all allocated and free.
func warmPool(t *testing.T, budget *pool.Global, config pool.LocalConfig) *pool.Local {
	local := open(t, budget, config)
	release(take(t, local, local.Size())...)
	return local
}

func TestWaitRacesWithRelease(t *testing.T) {
	inRounds(t, func(ctx context.Context, t *testing.T, round int) {
		size := []int{1, 2, 18}[round%3]
		local := warmPool(t, newBudget(t, size), sized(size, size))
		race(round, take(t, local, size)[round%size].Release, wait(ctx, t, round, local, nil))
	})
}

func TestWaitRacesWithReleaseToAnotherPool(t *testing.T) {
	inRounds(t, func(ctx context.Context, t *testing.T, round int) {
		s := newStandstill(t, share(1+round%3, 3))
		race(round, s.hoarded[0].Release, wait(ctx, t, round, s.stuck, nil))
	})
}

func TestWaitRacesWithReleaseIdle(t *testing.T) {
	inRounds(t, func(ctx context.Context, t *testing.T, round int) {
		budget := newBudget(t, 1)
		local := warmPool(t, budget, sized(1, 1))
		race(round, func() { budget.ReleaseIdle() }, wait(ctx, t, round, local, nil))
	})
}

func TestWaitRacesWithShrinking(t *testing.T) {
	inRounds(t, func(ctx context.Context, t *testing.T, round int) {
		local := warmPool(t, newBudget(t, 4), sized(1, 4))
		race(round, func() { _ = local.Resize(share(1, 1)) }, wait(ctx, t, round, local, nil))
	})
}

func TestWaitRacesWithGrowing(t *testing.T) {
	inRounds(t, func(ctx context.Context, t *testing.T, round int) {
		local := open(t, newBudget(t, 2), sized(1, 1))
		take(t, local, 1)
		race(round, func() { _ = local.Resize(share(1, 2)) }, wait(ctx, t, round, local, nil))
	})
}

func TestWaitRacesWithClose(t *testing.T) {
	inRounds(t, func(ctx context.Context, t *testing.T, round int) {
		local := newStandstill(t, share(1+round%3, 3)).stuck
		race(round, local.Close, wait(ctx, t, round, local, pool.ErrClosed))
	})
}

func TestReleaseRacesWithOverdraft(t *testing.T) {
	inRounds(t, func(_ context.Context, t *testing.T, round int) {
		local := warmPool(t, newBudget(t, 3), borrowing(2, 1))
		held := take(t, local, 2)
		race(round, func() { release(held...) }, func() { assert.NoError(t, tryErr(local)) })
		assert.Equal(t, 2, local.Held())
	})
}

func TestReleaseRacesWithClose(t *testing.T) {
	inRounds(t, func(_ context.Context, t *testing.T, round int) {
		budget := newBudget(t, 2)
		local := open(t, budget, sized(2, 2))
		if round%2 == 0 {
			release(take(t, local, 2)...)
		}
		held := take(t, local, 2)
		race(round, func() { release(held...) }, local.Close)
		assert.Zero(t, budget.Stats().Held)
	})
}

func TestTwoPoolsCloseAtOnce(t *testing.T) {
	inRounds(t, func(_ context.Context, t *testing.T, round int) {
		budget := newBudget(t, 6)
		first, second := warmPool(t, budget, sized(1, 6)), warmPool(t, budget, sized(1, 6))
		race(round, first.Close, second.Close)
		assert.Equal(t, pool.GlobalStats{SegmentSize: 64, Total: 6, Allocated: 6, PeakHeld: 6}, budget.Stats())
	})
}

func TestGetRacesWithClosingTheBudget(t *testing.T) {
	inRounds(t, func(_ context.Context, t *testing.T, round int) {
		budget := newBudget(t, 2)
		local := open(t, budget, sized(2, 2))
		release(take(t, local, round%2)...)
		race(round, func() { _ = budget.Close() }, func() {
			if b, err := local.TryGet(); err == nil {
				b.Release()
			}
		})
		assert.Zero(t, budget.Stats().Allocated)
		assert.NoError(t, budget.Close())
	})
}

func TestLastTwoReferencesRace(t *testing.T) {
	inRounds(t, func(_ context.Context, t *testing.T, round int) {
		local := open(t, newBudget(t, 1), sized(1, 1))
		b := take(t, local, 1)[0]
		b.Retain()
		race(round, b.Release, b.Release)
		assert.Panics(t, b.Release)
		require.Len(t, drain(t, local), 1)
	})
}
