package supervisor_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
)

func TestRegionStartsWhenItsOwnBlockingInputsAreComplete(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(2, 1, failover.Blocking)
		s.Operator("c", 2)
		s.Connect("a", "c", failover.Pointwise, failover.Blocking)
		s.does["a0#1"] = work(3*sec, nil)
		require.NoError(t, s.run())
		s.started("a0 a1", 0)
		s.started("c0", 3*sec)
		s.started("b0 c1", 10*sec)
	})
}

func TestBlockingOutputIsCompleteBeforeTheRestOfItsRegion(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.Pipelined)
		s.Operator("c", 1)
		s.Connect("a", "c", failover.Pointwise, failover.Blocking)
		s.does["a0#1"] = work(sec, nil)
		require.NoError(t, s.run())
		s.started("c0", sec)
	})
}

func TestOtherExchangesStartOnceTheirProducersAreSetUp(t *testing.T) {
	for _, exchange := range []failover.Exchange{failover.HybridFull, failover.HybridSelective, failover.Approximate} {
		scripted(t, func(t *testing.T, s *script) {
			s.pair(1, 1, exchange)
			s.setUp = func(*supervisor.RegionAttempt) error { return ignore(sec, nil)(t.Context()) }
			s.does["b0#1"] = work(sec, errBoom)
			require.NoError(t, s.run())
			if exchange == failover.HybridSelective {
				s.started("a0", sec, 5*sec)
				s.started("b0", 2*sec, 6*sec)
			} else {
				s.started("a0", sec)
				s.started("b0", 2*sec, 5*sec)
			}
		})
	}
}

// Flink never starts this job: {a, c, d} and {b} wait for each other.
func TestBlockingEdgesInsideARegion(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.Blocking)
		s.Operator("c", 1)
		s.Operator("d", 1)
		s.Connect("b", "d", failover.Pointwise, failover.Blocking)
		s.Connect("a", "c", failover.Pointwise, failover.Pipelined)
		s.Connect("c", "d", failover.Pointwise, failover.Pipelined)
		await := func(ctx context.Context) error {
			return ctx.Value(attemptKey{}).(supervisor.Attempt).AwaitInputs(ctx)
		}
		s.does["b0#1"] = work(sec, errBoom)
		s.does["d0#1"] = func(ctx context.Context) error {
			err := await(ctx)
			assert.ErrorIs(t, err, errBoom)
			return err
		}
		s.does["d0#2"] = func(ctx context.Context) error {
			assert.NoError(t, await(ctx))
			assert.Equal(t, 32*sec, s.now())
			return await(ctx)
		}
		require.NoError(t, s.run())
		s.started("a0 c0 d0", 0, 12*sec)
		s.started("b0", 10*sec, 22*sec)
	})
}

func TestRegionOnBothSidesOfALinkWaitsForTheOutsideOnly(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.Operator("s", 2)
		s.Operator("x", 3)
		s.Operator("y", 2)
		s.Connect("s", "x", failover.Pointwise, failover.Blocking)
		s.Connect("x", "y", failover.Pointwise, failover.Blocking)
		s.Connect("s", "y", failover.Pointwise, failover.Pipelined)
		// y1 reads x1 and x2. x2 reads s1, so it shares y1's region; x1 reads s0.
		require.NoError(t, s.run())
		s.started("s0 y0", 0)
		s.started("x0 x1", 10*sec)
		s.started("s1 y1", 20*sec)
		s.started("x2", 30*sec)
	})
}

func TestSetUpThatEndsAsItIsCancelledStartsNoConsumer(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.pair(1, 1, failover.HybridFull)
		s.setUp = func(*supervisor.RegionAttempt) error { return ignore(sec, nil)(t.Context()) }
		s.at[900*ms] = func() { s.job.Fail(errBoom) }
		s.config.OnEvent = func(e supervisor.Event) {
			if _, ok := e.(supervisor.Failed); ok {
				time.Sleep(200 * ms) // the set-up returns before the failure is acted on
			}
		}
		require.NoError(t, s.run())
		s.started("a0", sec, 3100*ms)
		s.started("b0", 4100*ms)
	})
}
