package exchangetest_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/exchangetest"
)

func TestEveryTransportCarriesARecord(t *testing.T) {
	exchangetest.Each(t, func(t *testing.T, tr exchangetest.Transport) {
		ctx := exchangetest.Context(t)
		w, g := tr.One(t, exchangetest.NewSetup(1, 1))
		require.NoError(t, w.Write(ctx, 0, exchangetest.Record(3, 7, 40)))
		w.Flush()
		record, err := g.Read(ctx)
		require.NoError(t, err)
		source, seq, err := exchangetest.Parse(record)
		require.NoError(t, err)
		require.Equal(t, []int{3, 7}, []int{source, seq})
	})
}

func TestParseFindsAnyDamage(t *testing.T) {
	record := exchangetest.Record(1, 2, 41)
	for i := range record {
		flipped := slices.Clone(record)
		flipped[i] ^= 1
		_, _, err := exchangetest.Parse(flipped)
		require.Error(t, err, "byte %d flipped", i)
		_, _, err = exchangetest.Parse(record[:i])
		require.Error(t, err, "cut to %d bytes", i)
	}
}
