package pool_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/pool"
)

// defaultBudget has the default headroom and no request timeout.
func defaultBudget(t *testing.T, segments int64) *pool.Global {
	config := pool.DefaultConfig()
	config.Memory, config.SegmentSize = segments*segmentSize, segmentSize
	budget, err := pool.NewGlobal(config)
	require.NoError(t, err)
	return budget
}

func borrower(required, most int) pool.LocalConfig {
	return pool.LocalConfig{Share: share(required, most), Ceiling: pool.Unlimited}
}

func TestBusyBorrowerAmongIdlePools(t *testing.T) {
	for _, onceBusy := range []bool{false, true} {
		budget := defaultBudget(t, 2048)
		for range 100 {
			if idle := open(t, budget, sized(2, pool.Unlimited)); onceBusy {
				release(drain(t, idle)...)
			}
		}
		assert.Len(t, drain(t, open(t, budget, borrower(2, pool.Unlimited))), 2048-128-200)
	}
}

func TestBorrowerRepaysAPoolWithinItsSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 10)
		plain, greedy := open(t, budget, sized(1, 5)), open(t, budget, borrower(1, 5))
		held := drain(t, greedy)
		require.Len(t, held, 9)
		assert.Zero(t, greedy.Stats().Overdraft)
		take(t, plain, 1)
		_, blocked := startGetN(t.Context(), t, greedy, 1)
		for _, b := range held[:4] {
			available := plain.Available()
			require.False(t, isReady(available))
			b.Release()
			require.ErrorIs(t, tryErr(greedy), pool.ErrExhausted)
			require.True(t, isReady(available))
			take(t, plain, 1)
		}
		held[4].Release()
		requireResult(t, blocked, nil)
	})
}

func TestBorrowerKeepsItsLoanWhileNobodyWaits(t *testing.T) {
	budget := newBudget(t, 10)
	greedy := open(t, budget, borrower(1, 1))
	release(take(t, greedy, 8)...)
	assert.Equal(t, 8, greedy.Held())
	greedy.SetCeiling(3)
	assert.Len(t, drain(t, greedy), 3)
	assert.Equal(t, 3, budget.Stats().Held)
}

func TestTwoBorrowersComeToEqualLoans(t *testing.T) {
	budget := newBudget(t, 100)
	first, second := open(t, budget, borrower(1, 1)), open(t, budget, borrower(1, 1))
	held := drain(t, first)
	for range 200 {
		drain(t, second)
		held[0].Release()
		held = append(held[1:], drain(t, first)...)
	}
	assert.InDelta(t, 50, first.Held(), 1)
	assert.Equal(t, 100, first.Held()+second.Held())
}

func TestBlockedBorrowerGetsWhatFallsIdleLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, 10)
		plain, greedy := open(t, budget, sized(1, 9)), open(t, budget, borrower(1, 1))
		held := drain(t, plain)
		take(t, greedy, 1)
		_, result := startGetN(t.Context(), t, greedy, 8)
		release(held...)
		time.Sleep(time.Second)
		requireResult(t, result, nil)
	})
}

func TestHeadroomLetsANewcomerStart(t *testing.T) {
	budget := defaultBudget(t, 160)
	paused := pool.DefaultLocalConfig(share(1, pool.Unlimited))
	paused.Ceiling = pool.Unlimited
	assert.Len(t, drain(t, open(t, budget, paused)), 150)
	assert.Len(t, drain(t, open(t, budget, sized(10, 20))), 10)
}

func TestPoolWithNothingElseMayUseTheHeadroom(t *testing.T) {
	budget := defaultBudget(t, 160)
	local := open(t, budget, borrower(1, 1))
	drain(t, open(t, budget, borrower(1, 1)))
	one := take(t, local, 1)
	require.ErrorIs(t, local.TryGetN(make([]buffer.Buffer, 2)), pool.ErrExhausted)
	release(one...)
	assert.True(t, local.IsAvailableN(11))
	assert.NoError(t, local.TryGetN(make([]buffer.Buffer, 11)))
}

func TestLongWaitForRequiredBuffersIsLoggedOnceAndCounted(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	synctest.Test(t, func(t *testing.T) {
		budget := defaultBudget(t, 4)
		held := drain(t, open(t, budget, sized(1, 4)))
		newcomer := open(t, budget, sized(2, 2))
		for i := range 2 {
			w := startWaiter(t.Context(), t, newcomer)
			time.Sleep(time.Hour)
			require.True(t, w.isWaiting(), "there is no timeout")
			assert.Equal(t, 1, budget.Stats().Starved)
			assert.Equal(t, time.Duration(i+1)*time.Hour, newcomer.Stats().Withheld)
			held[i].Release()
			w.requireResult(t, nil)
		}
		time.Sleep(time.Hour)
		assert.Zero(t, budget.Stats().Starved)
		assert.Equal(t, 2*time.Hour, budget.Stats().Withheld)
	})
	assert.Equal(t, 1, strings.Count(log.String(), "waiting for required buffers"))
}
