package exchangetest_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	xt "github.com/headrace/headrace/internal/exchangetest"
)

func TestPathHasItsRateDelayAndBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := xt.Path{Rate: 100_000, RoundTrip: time.Second, Buffer: 50_000}.Pair(t)
		start, sent := time.Now(), xt.Record(1, 2, 200_000)
		_, err := a.Write(sent)
		require.NoError(t, err)
		assert.Equal(t, 1500*time.Millisecond, time.Since(start))
		require.NoError(t, a.Close())
		received, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Equal(t, sent, received)
		assert.Equal(t, 2500*time.Millisecond, time.Since(start))
	})
}
