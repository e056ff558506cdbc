package pool

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A get looks for a free buffer, and then grows the pool. Here all buffers come
// back between the two steps, so no later release can repay the overdraft.
func TestOverdraftOvertakenByReleasesIsRepaid(t *testing.T) {
	budget, err := NewGlobal(DefaultConfig())
	require.NoError(t, err)
	local, err := budget.NewLocal(DefaultLocalConfig(Share{Required: 2, Max: 2}))
	require.NoError(t, err)
	first, _ := local.TryGet()
	second, _ := local.TryGet()
	first.Release()
	second.Release()

	_, err = local.grow()
	require.NoError(t, err)
	assert.Zero(t, local.Stats().Overdraft)
	assert.True(t, local.IsAvailable())
}
