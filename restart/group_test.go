package restart_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/logtest"
	"github.com/headrace/headrace/restart"
)

type keyStats = map[string]restart.KeyStats

// grouped runs test on a fake clock, with a group that allows two restarts, after one second and two.
func grouped(t *testing.T, config restart.GroupConfig[string], test func(t *testing.T, g *restart.Group[string], shutDown func())) {
	synctest.Test(t, func(t *testing.T) {
		ctx, shutDown := context.WithCancel(t.Context())
		defer shutDown()
		config.Strategy = doubling(2)
		g, err := restart.NewGroup(ctx, config)
		require.NoError(t, err)
		test(t, g, shutDown)
	})
}

// serve runs until it is stopped, and returns err, or else the context's error, d later.
func serve(d time.Duration, err error) func(context.Context) error {
	return func(ctx context.Context) error {
		<-ctx.Done()
		if time.Sleep(d); err != nil {
			return err
		}
		return fmt.Errorf("serving: %w", ctx.Err())
	}
}

func TestKeysHaveTheirOwnAttemptsAndGiveUpAlone(t *testing.T) {
	told := make(chan string, 10)
	grouped(t, restart.GroupConfig[string]{
		OnRestart: func(key string, e restart.Event) { told <- fmt.Sprint(key, e) },
		OnGiveUp:  func(key string, err error) { told <- fmt.Sprint(key, " ", err) },
	}, func(t *testing.T, g *restart.Group[string], shutDown func()) {
		require.NoError(t, g.Start("a", fail))
		require.NoError(t, g.Start("healthy", serve(0, nil)))
		require.NoError(t, g.Start("brief", func(context.Context) error { return nil }))
		time.Sleep(2500 * time.Millisecond)
		require.NoError(t, g.Start("b", func(ctx context.Context) error {
			if restart.Attempt(ctx) == 1 {
				return errBroken
			}
			return serve(0, nil)(ctx)
		}))
		synctest.Wait()
		assert.Equal(t, keyStats{
			"a": {Attempt: 2, Restarting: true, Err: errBroken}, "b": {Attempt: 1, Restarting: true, Err: errBroken}, "healthy": {Attempt: 1},
		}, g.Stats())

		time.Sleep(time.Minute)
		assert.Equal(t, keyStats{
			"a": {Attempt: 3, GaveUp: true, Err: &restart.GaveUpError{Attempt: 3, Err: errBroken}},
			"b": {Attempt: 2, Err: errBroken}, "healthy": {Attempt: 1},
		}, g.Stats())
		shutDown()
		assert.EqualError(t, g.Wait(), "key a: gave up after attempt 3: broken")
		assert.ErrorIs(t, g.Start("late", fail), context.Canceled)
	})
	require.Len(t, told, 4)
	for _, want := range []string{"a{1 broken 1s}", "a{2 broken 2s}", "b{1 broken 1s}", "a gave up after attempt 3: broken"} {
		assert.Equal(t, want, <-told)
	}
}

func TestStopWaitsForItsKeysTogetherAndLosesNoFailure(t *testing.T) {
	grouped(t, restart.GroupConfig[string]{}, func(t *testing.T, g *restart.Group[string], _ func()) {
		for key, fn := range map[string]func(context.Context) error{
			"slow": serve(time.Second, nil), "unflushed": serve(time.Second, errBroken), "backing off": fail, "bystander": serve(0, nil),
			"hopeless": func(context.Context) error { return restart.Permanent(errBroken) },
			"exits":    func(context.Context) error { runtime.Goexit(); return nil },
		} {
			require.NoError(t, g.Start(key, fn))
		}
		synctest.Wait()
		start := time.Now()
		assert.EqualError(t, g.Stop(t.Context(), "slow", "unflushed", "backing off", "hopeless", "exits", "unknown"),
			"key unflushed: broken\nkey hopeless: broken\nkey exits: runtime.Goexit was called")
		assert.Equal(t, time.Second, time.Since(start))
		assert.Equal(t, keyStats{"bystander": {Attempt: 1}}, g.Stats())
	})
}

func TestKeyThatOutlastsStopCannotStartAgain(t *testing.T) {
	grouped(t, restart.GroupConfig[string]{}, func(t *testing.T, g *restart.Group[string], _ func()) {
		require.NoError(t, g.Start("a", serve(time.Hour, nil)))
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.EqualError(t, g.Stop(ctx, "a"), "key a: still running: context deadline exceeded")
		assert.ErrorIs(t, g.Start("a", fail), restart.ErrRunning)
		assert.NoError(t, g.Wait())
		assert.NoError(t, g.Start("a", serve(0, nil)))
	})
}

func TestHookStartsAKeyAfreshThatGaveUp(t *testing.T) {
	var group *restart.Group[string]
	var attempt int
	grouped(t, restart.GroupConfig[string]{OnGiveUp: func(key string, err error) {
		assert.ErrorAs(t, err, new(*restart.PanicError))
		assert.NoError(t, group.Start(key, func(ctx context.Context) error { attempt = restart.Attempt(ctx); return nil }))
	}}, func(t *testing.T, g *restart.Group[string], _ func()) {
		group = g
		require.NoError(t, g.Start("a", explode))
		assert.NoError(t, g.Wait())
		assert.Equal(t, 1, attempt)
		assert.Empty(t, g.Stats())
	})
}

func TestGroupLogsWithoutHooks(t *testing.T) {
	out := logtest.Capture(t)
	grouped(t, restart.GroupConfig[string]{}, func(t *testing.T, g *restart.Group[string], _ func()) {
		require.NoError(t, g.Start("a", fail))
		require.ErrorIs(t, g.Wait(), errBroken)
	})
	assert.Equal(t, `level=WARN msg=restarting key=a attempt=1 delay=1s error=broken
level=WARN msg=restarting key=a attempt=2 delay=2s error=broken
level=ERROR msg="not restarting" key=a error="gave up after attempt 3: broken"
`, out.String())
}

func TestNewGroupRefusesABadStrategy(t *testing.T) {
	_, err := restart.NewGroup(t.Context(), restart.GroupConfig[int]{})
	assert.ErrorContains(t, err, "strategy is nil")
	assert.NoError(t, restart.DefaultGroupConfig[int]().Validate())
}

func TestNoKeyRunsTwiceAtOnce(t *testing.T) {
	grouped(t, restart.GroupConfig[string]{}, func(t *testing.T, g *restart.Group[string], shutDown func()) {
		var running [3]atomic.Bool
		var attempts atomic.Int32
		var callers sync.WaitGroup
		for seed := range uint64(8) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 300 {
					i, takes := random.IntN(len(running)), time.Duration(random.IntN(3))*time.Second
					if time.Sleep(takes); random.IntN(3) == 0 {
						_ = g.Stop(t.Context(), fmt.Sprint(i))
						continue
					}
					err := g.Start(fmt.Sprint(i), func(context.Context) error {
						attempts.Add(1)
						assert.False(t, running[i].Swap(true))
						defer running[i].Store(false)
						time.Sleep(takes)
						return errBroken
					})
					assert.True(t, err == nil || errors.Is(err, restart.ErrRunning))
				}
			})
		}
		callers.Wait()
		shutDown()
		_ = g.Wait()
		assert.Greater(t, attempts.Load(), int32(100))
		assert.False(t, running[0].Load() || running[1].Load() || running[2].Load())
	})
}
