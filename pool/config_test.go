package pool_test

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
)

func TestDefaults(t *testing.T) {
	assert.Equal(t, pool.Config{Memory: 64 << 20, SegmentSize: 32 << 10, Headroom: 0.0625, RequestTimeout: pool.NoTimeout}, pool.DefaultConfig())
	assert.Equal(t, pool.LocalConfig{Share: share(1, 2), Overdraft: 5, MaxPerSubpartition: 10}, pool.DefaultLocalConfig(share(1, 2)))

	budget, err := pool.NewGlobal(pool.DefaultConfig())
	require.NoError(t, err)
	assert.Equal(t, pool.GlobalStats{SegmentSize: 32 << 10, Total: 2048, Headroom: 128}, budget.Stats())
	assert.Equal(t, 32<<10, budget.SegmentSize())
}

func TestInvalidBudget(t *testing.T) {
	const sizes, amounts = ", want a power of two from 64 B to 1 GiB", ", want the size of 1 to 2147483647 segments"
	for want, config := range map[string]pool.Config{
		"pool.Config.SegmentSize is 0" + sizes:                            {},
		"pool.Config.SegmentSize is -64" + sizes:                          {Memory: 1024, SegmentSize: -64},
		"pool.Config.SegmentSize is 32" + sizes:                           {Memory: 1024, SegmentSize: 32},
		"pool.Config.SegmentSize is 96" + sizes:                           {Memory: 1024, SegmentSize: 96},
		"pool.Config.Memory is 63" + amounts:                              {Memory: 63, SegmentSize: 64},
		"pool.Config.Memory is -1" + amounts:                              {Memory: -1, SegmentSize: 64},
		"pool.Config.Memory is 137438953472" + amounts:                    {Memory: 64 << 31, SegmentSize: 64},
		"pool.Config.Headroom is 1.5, want 0 to 1":                        {Memory: 64, SegmentSize: 64, Headroom: 1.5},
		"pool.Config.RequestTimeout is -1s, want 0 or more, or NoTimeout": {Memory: 64, SegmentSize: 64, RequestTimeout: -time.Second},
	} {
		_, err := pool.NewGlobal(config)
		assert.EqualError(t, err, want)
	}
}

func TestInvalidPool(t *testing.T) {
	budget, one := newBudget(t, 4), share(1, 1)
	for want, config := range map[string]pool.LocalConfig{
		"pool.Share.Required is 0, want 1 to 2147483647":                 {},
		"pool.Share.Max is 1, want at least Required":                    {Share: share(2, 1)},
		"pool.LocalConfig.Overdraft is -1, want 0 or more":               {Share: one, Overdraft: -1},
		"pool.LocalConfig.Subpartitions is -1, want 0 to 16777216":       {Share: one, Subpartitions: -1},
		"pool.LocalConfig.Subpartitions is 16777217, want 0 to 16777216": {Share: one, Subpartitions: 1<<24 + 1, MaxPerSubpartition: 1},
		"pool.LocalConfig.MaxPerSubpartition is 0, want 1 or more":       {Share: one, Subpartitions: 1},
	} {
		_, err := budget.NewLocal(config)
		assert.EqualError(t, err, want)
	}
	assert.Zero(t, budget.Stats().Pools)

	local := open(t, budget, sized(1, 2))
	assert.EqualError(t, local.Resize(share(3, 2)), "pool.Share.Max is 2, want at least Required")
	if strconv.IntSize == 64 {
		assert.EqualError(t, local.Resize(share(math.MaxInt, math.MaxInt)),
			"pool.Share.Required is 9223372036854775807, want 1 to 2147483647")
	}
	assert.Equal(t, 2, local.Size())
}

func TestMemoryIsRoundedDown(t *testing.T) {
	budget, err := pool.NewGlobal(pool.Config{Memory: 4*64 - 1, SegmentSize: 64})
	require.NoError(t, err)
	assert.Equal(t, 3, budget.Stats().Total)
}

func TestLargestSettingsDoNotOverflow(t *testing.T) {
	budget, err := pool.NewGlobal(pool.Config{Memory: pool.Unlimited * 64, SegmentSize: 64})
	require.NoError(t, err)
	greedy := pool.LocalConfig{Share: share(1, math.MaxInt), Overdraft: math.MaxInt, Subpartitions: 1, MaxPerSubpartition: math.MaxInt}
	var sizes []int
	pools := []*pool.Local{open(t, budget, greedy), open(t, budget, greedy), open(t, budget, greedy), open(t, budget, greedy)}
	for _, local := range pools {
		sizes = append(sizes, local.Size())
	}
	assert.Equal(t, []int{1<<29 - 1, 1 << 29, 1 << 29, 1 << 29}, sizes)

	b, err := pools[0].TryGetFor(0)
	require.NoError(t, err)
	assert.True(t, pools[0].IsAvailable())
	b.Release()

	_, err = budget.NewLocal(sized(pool.Unlimited, pool.Unlimited))
	assert.ErrorContains(t, err, "2147483647 needed, 2147483643 free of 2147483647")
	assert.ErrorContains(t, err, "at least 137438953664 bytes")
	require.NoError(t, pools[0].Resize(share(pool.Unlimited-3, math.MaxInt)))
	assert.Equal(t, pool.Unlimited-3, pools[0].Size())
	assert.NoError(t, budget.Close())
}

func TestErrorMessages(t *testing.T) {
	assert.EqualError(t, pool.ErrClosed, "pool is closed")
	assert.EqualError(t, pool.ErrExhausted, "pool is exhausted")
	assert.EqualError(t, pool.ErrRequestTimeout, "timed out waiting for required buffers that other pools still hold; "+
		"raise pool.Config.Memory or pool.Config.RequestTimeout")
	assert.EqualError(t, &pool.LeakError{Buffers: 2},
		"2 buffers were not released; build with -tags invariants to see where they were taken")
	assert.EqualError(t, &pool.LeakError{Buffers: 3, Stacks: []string{"here\n", "there\n"}},
		"3 buffers were not released, taken at:\nhere\nand at:\nthere\n")
}
