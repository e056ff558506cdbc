package pool_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
)

func TestGate(t *testing.T) {
	for _, c := range []struct {
		sizing   pool.Sizing
		channels int
		want     pool.GateShare
	}{
		{pool.DefaultSizing(), 1, pool.GateShare{Share: share(3, 10), Exclusive: 2, Floating: share(1, 8)}},
		{pool.DefaultSizing(), 600, pool.GateShare{Share: share(1201, 1208), Exclusive: 2, Floating: share(1, 8)}},
		{pool.BatchSizing(), 600, pool.GateShare{Share: share(1000, 1208), Exclusive: 1, Floating: share(400, 608)}},
		{pool.BatchSizing(), 1000, pool.GateShare{Share: share(1000, 2008), Floating: share(1000, 2008)}},
		{pool.Sizing{Floating: 1, RequiredMax: 1}, 50, pool.GateShare{Share: share(1, 1), Floating: share(1, 1)}},
		{
			pool.Sizing{PerChannel: pool.Unlimited - 1, Floating: math.MaxInt, RequiredMax: math.MaxInt}, 1,
			pool.GateShare{Share: share(pool.Unlimited, pool.Unlimited), Exclusive: pool.Unlimited - 1, Floating: share(1, 1)},
		},
	} {
		got, err := c.sizing.Gate(c.channels)
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func TestOutput(t *testing.T) {
	got, err := pool.DefaultSizing().Output(4)
	require.NoError(t, err)
	assert.Equal(t, share(5, 16), got)

	got, err = pool.Sizing{RequiredMax: 1}.Output(4)
	require.NoError(t, err)
	assert.Equal(t, share(5, 5), got)
}

func TestInvalidSizing(t *testing.T) {
	const perChannel = ", want 0 or more, and under 2147483647 for all channels"
	for want, c := range map[string]struct {
		sizing   pool.Sizing
		channels int
	}{
		"the number of channels is 0, want 1 to 16777215":        {pool.DefaultSizing(), 0},
		"the number of channels is 16777216, want 1 to 16777215": {pool.DefaultSizing(), 1 << 24},
		"pool.Sizing.PerChannel is -1" + perChannel:              {pool.Sizing{PerChannel: -1, RequiredMax: 1}, 1},
		"pool.Sizing.PerChannel is 65536" + perChannel:           {pool.Sizing{PerChannel: 1 << 16, RequiredMax: 1}, 1 << 16},
		"pool.Sizing.Floating is -1, want 0 or more":             {pool.Sizing{Floating: -1, RequiredMax: 1}, 1},
		"pool.Sizing.RequiredMax is 0, want 1 or more":           {pool.Sizing{}, 1},
	} {
		_, err := c.sizing.Gate(c.channels)
		assert.EqualError(t, err, want)
		_, err = c.sizing.Output(c.channels)
		assert.EqualError(t, err, want)
	}
	_, err := pool.Sizing{PerChannel: 2, RequiredMax: pool.Unlimited}.Gate(1)
	assert.EqualError(t, err, "pool.Sizing.Floating is 0, want 1 or more")
}

func TestBuffersFor(t *testing.T) {
	for _, c := range []struct {
		bytesPerSecond   int64
		roundTrip        time.Duration
		bufferSize, want int
	}{
		{320e6, time.Millisecond, 32 << 10, 10},
		{100 << 15, 70 * time.Millisecond, 32 << 10, 7}, // 100 × 0.07 exceeds 7 in floating point
		{100<<15 + 1, 70 * time.Millisecond, 32 << 10, 8},
		{1, time.Nanosecond, 32 << 10, 1},
		{0, time.Second, 32 << 10, 1},
		{-1e9, -time.Second, 32 << 10, 1},
		{5, time.Second, 0, 5},
		{2*pool.Unlimited + 1, time.Second, 2, pool.Unlimited},
		{math.MaxInt64, math.MaxInt64, 1, pool.Unlimited},
	} {
		assert.Equal(t, c.want, pool.BuffersFor(c.bytesPerSecond, c.roundTrip, c.bufferSize), "%+v", c)
	}
}
